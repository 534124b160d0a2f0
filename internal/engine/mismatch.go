package engine

import (
	"fmt"
	"slices"

	"github.com/mpiwire/mpiwire/internal/wire"
)

// Ranks that make different collective calls may each wait for a message that no rank sends, or for
// one to be received, so that none sees a wrong one. So a rank that has waited long asks its peer
// which call it is in. A peer that has waited long too answers, behind all that it has sent.

// unmatched reports whether r is a collective's receive or offer that its peer has yet to match.
func (r *request) unmatched() bool {
	return r.group.carriesCollectives() && (r.entry.Queued() || r.op == opSend && r.peer.refs.find(r) >= 0)
}

func (e *Engine) askPeers() {
	for _, w := range e.tired {
		// Questions must not pile up for a rank that is stopped.
		if r := w.first; r.unmatched() && r.peer.first != nil && !r.peer.first.backlogged() {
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
		h := wire.Header{Kind: kindInCall, Ref: c.detail, Arg: context}
		e.tell(p, frame{header: h, note: makeNote(c.number, uint64(c.name)<<32|uint64(uint32(c.root)))})
	}
}

// compareCalls fails what waits for p if p is in another call in place of ours, or has gone past ours.
func (e *Engine) compareCalls(p *peer, h wire.Header, n *note) {
	w := e.tiredIn(h.Arg)
	if w == nil || w.first.peer != p || !w.first.unmatched() {
		return
	}
	number, nameAndRoot := n.values()
	r, g := w.first, w.first.group
	ours, theirs := g.call, call{number, int(nameAndRoot >> 32), int(int32(nameAndRoot)), h.Ref}
	what := "has called " + theirs.describe(g.names) + " instead"
	switch {
	case theirs.number < ours.number || theirs == ours:
		return
	case theirs.number > ours.number:
		what = "has made another call, or given another root, and has gone on to " + theirs.describe(g.names)
	case theirs.name == ours.name && theirs.root == ours.root:
		what = "has given another type or operator"
	}
	err := fmt.Errorf("rank %d: %w: %s: rank %d %s", g.rank, ErrInvalid, ours.describe(g.names), g.place(p.rank), what)
	if r.op != opSend {
		e.withdraw(r, err)
		return
	}
	r.err = err // the peer may touch the buffer until it answers
	e.tell(p, frame{header: wire.Header{Kind: kindRecall, Ref: uint32(p.refs.find(r))}})
}

// recalled refuses an offer, unless it has been matched meanwhile.
func (e *Engine) recalled(p *peer, ref uint32) {
	for m := range e.unexpected.All() {
		if m.from == p && m.kind == kindOffer && m.ref == ref {
			e.unexpected.Remove(&m.entry)
			e.refuse(m, refusedContext)
			return
		}
	}
}
