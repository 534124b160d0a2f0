package proto

import (
	"encoding/json"
	"fmt"

	"github.com/mpiwire/mpiwire/internal/match"
	"github.com/mpiwire/mpiwire/internal/wire"
)

// A rank that receives a collective's message with the wrong tag knows that its sender has made
// other calls, but not which. Ranks that disagree may also each wait for a message that no rank
// sends, so that none sees a wrong one. In both cases the rank asks for its peer's log of calls,
// which comes behind all that the peer has sent, and compares it with its own.

// question is the last one that a communicator has asked.
type question struct {
	peer     *peer
	request  *Request // that waits for the peer
	serial   uint64
	disputed bool // the peer has sent a message that does not fit
}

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

// Disagree is for a message from that rank which does not belong to the call under way.
// It returns a request that fails with the reason.
func (g *Group) Disagree(rank int) *Request {
	w, r := g.worker, g.newRequest(OpProbe, nil, 0)
	if err := g.refusal(); err != nil {
		w.fail(r, err)
		return r
	}
	r.entry.Key = match.Key{Label: g.label(0), Source: -1} // no message fits, so it ends with the context
	w.probes.Push(&r.entry)
	w.ask(question{g.peers[rank], r, r.serial, true})
	return r
}

// InCollective reports whether a request that is not complete belongs to a collective.
func (r *Request) InCollective() bool { return r.group.carriesCollectives() }

// unmatched reports whether r is a receive or RTS that its peer has yet to match.
func (r *Request) unmatched() bool {
	return r.holds > 0 && (r.Posted() || r.op == OpSend && r.peer.refs.find(r) >= 0)
}

// AskAbout is for a request that has waited long. If it is a collective's, its peer is asked why.
func (w *Worker) AskAbout(r *Request) {
	// Questions must not pile up for a rank that is stopped.
	if p := r.peer; r.unmatched() && r.InCollective() && p != nil && p.first != nil && p.control.empty() {
		w.ask(question{p, r, r.serial, false})
	}
}

func (w *Worker) ask(q question) {
	g := q.request.group
	g.comm.question = q
	w.tell(q.peer, frame{header: wire.Header{Kind: kindAsk, Arg: g.context}})
}

func (w *Worker) asked(p *peer, context uint64) {
	report := callReport{Freed: true}
	if c := w.comms.find(context / 2); c != nil {
		report = c.calls.report()
	} else if w.expects(context) {
		report.Freed = false
	}
	if ending := w.ended[context]; ending != nil {
		w.tellEnding(p, ending)
		return
	}
	text, _ := json.Marshal(report) // cannot fail
	w.tell(p, frame{header: wire.Header{Kind: kindCalls, Arg: context}, text: text})
}

// compareCalls gives the collectives up if p has made other calls, or has gone past ours without us.
func (w *Worker) compareCalls(p *peer, context uint64, text []byte) error {
	var theirs callReport
	if json.Unmarshal(text, &theirs) != nil {
		return wire.Corrupt("log of calls of length", uint64(len(text)))
	}
	c := w.comms.find(context / 2)
	if c == nil {
		return nil
	}
	q := c.question
	if q.peer != p || q.request.serial != q.serial || !q.request.unmatched() {
		return nil // nothing waits for the answer any more
	}
	g := q.request.group
	ours, them := g.comm.calls.report(), g.place(p.rank)
	reason := firstDifference(ours, theirs, g.rank, them)
	switch {
	case reason != "":
	case theirs.Freed:
		reason = fmt.Sprintf("rank %d has called %s, and rank %d has made other calls or none, and freed the communicator",
			g.rank, g.comm.calls.current(), them)
	case !q.disputed && (theirs.Count < ours.Count || theirs.Count == ours.Count && theirs.Chain == ours.Chain):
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
	w.EndContext(ending)
	w.tellEnding(p, &ending) // it then refuses our RTSs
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
