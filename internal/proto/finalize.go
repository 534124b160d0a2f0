package proto

import (
	"errors"
	"fmt"
	"slices"

	"github.com/mpiwire/mpiwire/internal/wire"
)

// The stages: Leave, the barrier (which is the caller's), Leftovers, then Close. Abort skips to Close.

// Leaving says why new calls are refused, or is nil.
func (w *Worker) Leaving() error { return w.leaving }

// Leave refuses new calls with cause, fails the pending receives and says goodbye.
// Sends, and receives that have been matched, go on.
func (w *Worker) Leave(cause error) {
	w.Flush()
	w.Refuse(cause)
	for m := range w.claimed.All() {
		w.claimed.Remove(&m.entry)
		w.unexpected.Push(&m.entry)
	}
	for m := range w.unexpected.All() {
		w.refuseAtFinalize(m)
	}
	for i := range w.peers {
		if p := &w.peers[i]; p.first != nil {
			w.sayGoodbye(p)
		}
	}
}

// Refuse fails the pending receives, and all calls from now on, with cause.
func (w *Worker) Refuse(cause error) {
	w.leaving, w.troubles = cause, w.troubles+1
	w.withdrawWhere(func(*Request) error { return cause })
}

// refuseAtFinalize releases the sender of a held message, which stays queued for the report.
func (w *Worker) refuseAtFinalize(m *Message) {
	if m.kind != kindEager {
		w.answer(m.from, kindRefuse, m.ref, refusedFinalized)
	}
}

func (w *Worker) sayGoodbye(p *peer) {
	for _, ending := range w.ended {
		if ending.Invalid {
			w.tellEnding(p, ending)
		}
	}
	h := wire.Header{Kind: kindGoodbye}
	if i := slices.IndexFunc(w.failed, func(p *peer) bool { return p.dead }); i >= 0 {
		h.Arg = 1 + uint64(w.failed[i].rank)
	}
	w.tell(p, frame{header: h})
}

// peerLeft acts on a goodbye, which came behind the peer's last envelope.
func (w *Worker) peerLeft(p *peer, h wire.Header) {
	if dead := h.Arg - 1; dead < uint64(len(w.peers)) {
		p.knownDead = &w.peers[dead]
	}
	p.reach(left)
	p.direct = nil
	w.withdrawWhere(func(r *Request) error {
		if r.peer != p {
			return nil
		}
		return r.group.blame(p, ErrFinalized)
	})
}

// Unreported returns the deaths and disagreements that no call has reported, once every link has been read out.
func (w *Worker) Unreported() error { return errors.Join(w.unreportedDeaths(), w.strayCollective()) }

// strayCollective returns an error if another rank has made a collective call that this one has
// not matched. A rank that only sends in a call cannot find that out any sooner.
func (w *Worker) strayCollective() error {
	if slices.ContainsFunc(w.failed, func(p *peer) bool { return p.dead || p.expected }) {
		return nil // that has stranded it
	}
	for m := range w.unexpected.All() {
		if context := m.entry.Key.Context(); context%2 == 1 {
			w.comms.strays[context] = m.from.rank
		}
	}
	for context, rank := range w.comms.strays {
		if w.ended[context] == nil {
			return fmt.Errorf("rank %d: %w: rank %d has made a collective call that this rank has not, or has given it another root",
				w.self.rank, ErrInvalid, rank)
		}
	}
	return nil
}

// Close fails whatever is pending with cause, and closes every link.
func (w *Worker) Close(cause error) {
	w.closing = true
	w.Refuse(cause)
	for i := range w.peers {
		w.failPeer(&w.peers[i], cause)
	}
}
