package engine

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/mpiwire/mpiwire/internal/match"
	"github.com/mpiwire/mpiwire/internal/wire"
)

// A rank that receives a collective's message with the wrong tag knows that its sender has made
// other calls, but not which. Ranks that disagree may also each wait for a message that no rank
// sends, so that none sees a wrong one. In both cases the rank asks for its peer's log of calls,
// which comes behind all that the peer has sent, and compares it with its own.

// askAfter is how long a collective waits before it asks.
const askAfter = 50 * time.Millisecond

// callReport is a callLog as it travels.
type callReport struct {
	Freed        bool
	Count, Chain uint64
	Runs         []reportedRun // oldest first
}

type reportedRun struct {
	First, Last, Signature uint64
	Text                   string
}

func (l *callLog) report() callReport {
	report := callReport{Count: l.count, Chain: l.chain}
	for _, run := range l.oldestFirst() {
		text := run.String()
		report.Runs = append(report.Runs, reportedRun{run.first, run.last, run.signature, text[:min(len(text), maxText/8)]})
	}
	return report
}

// Disagree returns the error for a message from that rank which does not belong to the call under way.
func (g *Group) Disagree(rank int) error {
	e := g.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	// No message fits this receive, so it ends with the context.
	r := e.newRequest(opProbe, g, nil, 0)
	if err := g.refusal(); err != nil {
		e.fail(r, err)
	} else {
		r.entry.Key = match.Key{Label: g.label(0), Source: -1}
		e.probes.Push(&r.entry)
		g.disputed = g.peer(rank)
		e.tell(g.disputed, frame{header: wire.Header{Kind: kindAsk, Arg: g.context}})
	}
	_, err := e.finish(r, "Probe")
	return err
}

// unmatched reports whether r is a collective's receive or offer that its peer has yet to match.
func (r *request) unmatched() bool {
	return r.group.carriesCollectives() && (r.entry.Queued() || r.op == opSend && r.peer.refs.find(r) >= 0)
}

func (e *Engine) askPeers() {
	for _, w := range e.tired {
		r := w.first
		// Questions must not pile up for a rank that is stopped.
		if r.unmatched() && r.peer != nil && r.peer.first != nil && r.peer.control.empty() && time.Since(w.since) >= askAfter {
			e.tell(r.peer, frame{header: wire.Header{Kind: kindAsk, Arg: r.group.context}})
		}
	}
}

func (e *Engine) asked(p *peer, context uint64) {
	report := callReport{Freed: true}
	if c := e.comms.find(context / 2); c != nil {
		report = c.calls.report()
	} else if e.expects(context) {
		report.Freed = false
	}
	if ending := e.ended[context]; ending != nil {
		e.tellEnding(p, ending)
		return
	}
	text, _ := json.Marshal(report) // cannot fail
	e.tell(p, frame{header: wire.Header{Kind: kindCalls, Arg: context}, text: text})
}

// waitingOn returns the collective's request that waits for a word from p, or nil.
func (e *Engine) waitingOn(p *peer, context uint64) *request {
	for r := range e.probes.All() {
		if r.group.context == context && r.group.disputed == p {
			return r
		}
	}
	i := slices.IndexFunc(e.tired, func(w *waiter) bool { return w.first.group.context == context })
	if i < 0 || e.tired[i].first.peer != p || !e.tired[i].first.unmatched() {
		return nil
	}
	return e.tired[i].first
}

// compareCalls gives the collectives up if p has made other calls, or has gone past ours without us.
func (e *Engine) compareCalls(p *peer, context uint64, text []byte) error {
	var theirs callReport
	if json.Unmarshal(text, &theirs) != nil {
		return wire.Corrupt("log of calls of length", uint64(len(text)))
	}
	r := e.waitingOn(p, context)
	if r == nil {
		return nil
	}
	g := r.group
	ours, them := g.comm.calls.report(), g.place(p.rank)
	reason := firstDifference(ours, theirs, g.rank, them)
	switch {
	case reason != "":
	case theirs.Freed:
		reason = fmt.Sprintf("rank %d has called %s, and rank %d has made other calls or none, and freed the communicator",
			g.rank, g.comm.calls.current(), them)
	case g.disputed != p && (theirs.Count < ours.Count || theirs.Count == ours.Count && theirs.Chain == ours.Chain):
		return nil // it has yet to get here
	default:
		latest := "none"
		if len(theirs.Runs) > 0 {
			latest = theirs.Runs[len(theirs.Runs)-1].Text
		}
		reason = fmt.Sprintf("ranks %d and %d have made different calls; rank %[1]d has since come to %[3]s as collective %[4]d, and rank %[2]d to %[5]s as collective %[6]d",
			g.rank, them, g.comm.calls.current(), ours.Count, latest, theirs.Count)
	}
	ending := Ending{Context: context, Text: fmt.Sprintf("%v: %s", ErrInvalid, reason), Blamed: -1, Invalid: true}
	e.endContext(ending)
	e.tellEnding(p, &ending) // it then refuses our offers
	return nil
}

// firstDifference describes the first call that both logs hold and that differs, or is empty.
func firstDifference(ours, theirs callReport, us, them int) string {
	for a, b := ours.Runs, theirs.Runs; len(a) > 0 && len(b) > 0; {
		if number := max(a[0].First, b[0].First); number <= min(a[0].Last, b[0].Last) && a[0].Signature != b[0].Signature {
			return fmt.Sprintf("as collective %d of the communicator, rank %d has called %s, and rank %d has called %s",
				number, us, a[0].Text, them, b[0].Text)
		}
		if a[0].Last <= b[0].Last {
			a = a[1:]
		} else {
			b = b[1:]
		}
	}
	return ""
}
