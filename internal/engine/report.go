package engine

import (
	"fmt"
	"iter"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/mpiwire/mpiwire/internal/match"
)

// reportRows bounds each list in a report.
const reportRows = 10

// Report says what the rank waits for, and what it holds that nobody has received.
func (e *Engine) Report() string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.report()
}

func (e *Engine) report() string {
	var b strings.Builder
	waiters := slices.Concat(e.tired, e.fresh)
	switch {
	case len(waiters) > 0:
		b.WriteString("is waiting")
	case e.leaving != nil:
		b.WriteString("is in Finalize, waiting for the other ranks")
	case e.polling || e.selected > 0:
		b.WriteString("is waiting on requests")
	default:
		b.WriteString("is not in an mpiwire call")
	}
	list(&b, "blocked", slices.Values(waiters), (*waiter).describe)
	list(&b, "pending", e.pendingRequests, (*request).describe)
	list(&b, "unmatched message", e.unexpected.All(), (*message).describe)
	return b.String()
}

func list[T any](b *strings.Builder, title string, items iter.Seq[T], describe func(T) string) {
	count := 0
	for item := range items {
		if count++; count <= reportRows {
			fmt.Fprintf(b, "\n  %s: %s", title, describe(item))
		}
	}
	if count > reportRows {
		fmt.Fprintf(b, "\n  %s: and %d more", title, count-reportRows)
	}
}

// pendingRequests yields the receives and sends that wait for a match, but for those that a
// blocked call shows already.
func (e *Engine) pendingRequests(yield func(*request) bool) {
	offer := func(r *request) bool {
		return r == nil || r.waiter != nil && r.waiter.list != nil && r.waiter.first == r || yield(r)
	}
	for r := range e.posted.All() {
		if !offer(r) {
			return
		}
	}
	for i := range e.peers {
		for _, r := range e.peers[i].refs.requests {
			if !offer(r) {
				return
			}
		}
	}
}

func (w *waiter) describe() string {
	text, where := w.call, ""
	if w.isTired {
		text, where = w.callSite()
		where += fmt.Sprintf(", for %v", time.Since(w.since).Round(100*time.Millisecond))
	}
	if g := w.first.group; g.carriesCollectives() {
		text = g.comm.calls.current()
	}
	text += where
	if w.first.holds == 0 {
		return text + fmt.Sprintf(": %d requests", w.pending)
	}
	return text + ": " + w.first.describe()
}

// callSite names the call that the program made, which may be built on w.call, and says where.
func (w *waiter) callSite() (call, where string) {
	const library = "github.com/mpiwire/mpiwire/"
	call, frames := w.call, runtime.CallersFrames(w.callers[:w.depth])
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if name, ok := strings.CutPrefix(frame.Function, library+"device."); ok {
			name = strings.TrimSuffix(name, "[...]")
			call = name[strings.LastIndex(name, ".")+1:]
		} else if !strings.HasPrefix(frame.Function, library+"internal/") {
			return call, fmt.Sprintf(" at %s:%d", frame.File, frame.Line)
		}
	}
	return call, ""
}

func (r *request) describe() string {
	who := "any rank"
	if r.peer != nil {
		who = fmt.Sprintf("rank %d", r.peer.rank)
	}
	envelope := who + describeLabel(r.group.context, r.tag)
	if r.peer != nil && r.peer.first == nil && r.peer != r.engine.self {
		envelope += " (no link yet: that rank has not answered)"
	}
	switch {
	case r.op == opReceive && !r.group.carriesCollectives():
		return fmt.Sprintf("receive of up to %d bytes from %s", len(r.buf), envelope)
	case r.op != opSend:
		return "wait for a message from " + envelope
	case r.sync:
		return fmt.Sprintf("synchronous send of %d bytes to %s", r.size, envelope)
	case r.held:
		return fmt.Sprintf("send of %d bytes to %s, held back by flow control", r.size, envelope)
	}
	return fmt.Sprintf("send of %d bytes to %s", r.size, envelope)
}

// explainGoodbye says what a peer's Finalize has left without a match and, as a mistyped tag is
// the likeliest cause, what that peer has sent instead.
func (r *request) explainGoodbye(rank int) error {
	if r.group.carriesCollectives() {
		text := fmt.Sprintf("%v, and has not joined %s, which rank %d has called", ErrFinalized, r.group.comm.calls.current(), r.group.rank)
		return &Ending{Text: text, Invalid: true, Finalized: true}
	}
	var instead string
	key := match.Key{Label: r.group.label(0), Source: int32(r.group.JobRank(rank)), Wild: match.AnyTag}
	if found := r.engine.unexpected.Find(key); found != nil {
		instead = "; unmatched message: " + found.Owner.describe()
	}
	return fmt.Errorf("%w, which leaves without a match: %s%s", ErrFinalized, r.describe(), instead)
}

func (m *message) describe() string {
	key := m.entry.Key
	return fmt.Sprintf("%d bytes from rank %d%s", m.size, m.from.rank, describeLabel(key.Context(), key.Tag()))
}

func describeLabel(context uint64, tag int) (text string) {
	switch {
	case context%2 == 1:
		text = ", in a collective"
	case tag == AnyTag:
		text = ", any tag"
	default:
		text = fmt.Sprintf(", tag %d", tag)
	}
	if context > 1 {
		text += fmt.Sprintf(", on communicator %d (ranks are the world's)", context/2)
	}
	return text
}

// reportLeftovers says what a program that has reached the end of Finalize left undone.
func (e *Engine) reportLeftovers() {
	var b strings.Builder
	list(&b, "message that nobody received", func(yield func(func() string) bool) {
		for i := range e.comms.droppedCount {
			if !yield(func() string { return e.comms.dropped[i] }) {
				return
			}
		}
		for m := range e.unexpected.All() {
			// What a failure has stranded is not the program's mistake.
			if m.entry.Key.Context()%2 == 0 && !m.from.dead && !yield(m.describe) {
				return
			}
		}
	}, func(describe func() string) string { return describe() })
	if e.uncollected > 0 {
		fmt.Fprintf(&b, "\n  requests that nobody waited for: %d", e.uncollected)
	}
	if b.Len() > 0 {
		e.config.Warn("left work undone at Finalize" + b.String())
	}
}

// strayCollective returns an error if another rank has made a collective call that this one has
// not matched. A rank that only sends in a call cannot find that out any sooner.
func (e *Engine) strayCollective() error {
	if slices.ContainsFunc(e.failed, func(p *peer) bool { return p.dead || p.doom != nil }) {
		return nil // that has stranded it
	}
	for m := range e.unexpected.All() {
		if context := m.entry.Key.Context(); context%2 == 1 {
			e.comms.strays[context] = m.from.rank
		}
	}
	for context, rank := range e.comms.strays {
		if e.ended[context] == nil {
			return fmt.Errorf("rank %d: %w: rank %d has made a collective call that this rank has not, or has given it another root",
				e.config.Rank, ErrInvalid, rank)
		}
	}
	return nil
}

// Activity is a sample from which a deadlock can be told.
type Activity struct {
	Blocked bool   // a call waits with no deadline, or the rank is in Finalize
	Events  uint64 // rises with every call and frame
}

// Activity samples the rank.
func (e *Engine) Activity() Activity {
	e.mu.Lock()
	defer e.mu.Unlock()
	endless := slices.ContainsFunc(e.tired, func(w *waiter) bool { return w.first.scope == nil })
	return Activity{Blocked: endless || e.selected > 0 || e.leaving != nil, Events: e.frames + e.epoch}
}
