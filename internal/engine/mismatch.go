package engine

import (
	"fmt"
	"slices"

	"github.com/mpiwire/mpiwire/internal/wire"
)

// Ranks that make different collective calls may each wait for a message that no rank sends, so
// that none sees a wrong one. So a rank that has waited long asks its source which call it is in.
// A source that has waited long too answers, behind all that it has sent.

// stuckReceive returns the unmatched receive of a collective that w waits for, or nil.
func (w *waiter) stuckReceive() *request {
	if r := w.first; r.group.carriesCollectives() && r.entry.Queued() {
		return r
	}
	return nil
}

func (e *Engine) askSources() {
	for _, w := range e.tired {
		// Questions must not pile up for a rank that is stopped.
		if r := w.stuckReceive(); r != nil && r.peer.first != nil && !r.peer.first.backlogged() {
			e.tell(r.peer, frame{header: wire.Header{Kind: kindAsk, Arg: r.group.context}})
		}
	}
}

// tiredIn returns a tired waiter of a context, or nil. A context of collectives has one at most.
func (e *Engine) tiredIn(context uint64) *waiter {
	if i := slices.IndexFunc(e.tired, func(w *waiter) bool { return w.first.group.context == context }); i >= 0 {
		return e.tired[i]
	}
	return nil
}

func (e *Engine) asked(p *peer, context uint64) {
	if w := e.tiredIn(context); w != nil {
		c := w.first.group.call
		e.tell(p, frame{header: wire.Header{Kind: kindInCall, Ref: uint32(c.name), Arg: context}, note: makeNote(c.number, uint64(c.root))})
	}
}

// compareCalls fails a receive from p if p is in another call in place of ours, or has gone past ours.
func (e *Engine) compareCalls(p *peer, h wire.Header, n *note) {
	w := e.tiredIn(h.Arg)
	if w == nil || w.stuckReceive() == nil || w.first.peer != p {
		return
	}
	number, root := n.values()
	g, theirs := w.first.group, call{number, int(h.Ref), int(root)}
	if theirs.number < g.call.number || theirs == g.call {
		return
	}
	what := "has called " + theirs.describe(g.names) + " instead"
	if theirs.number > g.call.number {
		what = "has made another call, or given another root, and has gone on to " + theirs.describe(g.names)
	}
	e.withdraw(w.first, fmt.Errorf("rank %d: %w: %s: rank %d %s", g.rank, ErrInvalid, g.call.describe(g.names), g.place(p.rank), what))
}
