package proto

import (
	"fmt"

	"github.com/mpiwire/mpiwire/internal/diag"
	"github.com/mpiwire/mpiwire/internal/match"
)

// Describe copies what a report says of a request that has not been collected.
func (r *Request) Describe() diag.Request {
	d := diag.Request{Peer: r.Peer(), Label: describeLabel(r.group.context, int(r.tag)), Bytes: r.size, Kind: diag.Send}
	d.Unlinked = r.peer != nil && r.peer.state < linked
	switch {
	case r.op == OpReceive && !r.InCollective():
		d.Kind, d.Bytes = diag.Receive, len(r.buf)
	case r.op != OpSend:
		d.Kind = diag.Wait
	case r.sync:
		d.Kind = diag.SynchronousSend
	case r.heldBack:
		d.Kind = diag.HeldBackSend
	}
	return d
}

// Collective names the call that a collective's request belongs to.
func (r *Request) Collective() string { return r.group.comm.calls.current() }

func (m *Message) describe() diag.Message {
	return diag.Message{Source: int(m.from.rank), Bytes: m.size, Label: describeLabel(m.entry.Key.Context(), m.entry.Key.Tag())}
}

func describeLabel(context uint64, tag int) diag.Label {
	return diag.Label{Communicator: context / 2, InCollective: context%2 == 1, Tag: tag, AnyTag: tag == AnyTag}
}

// Pending lists the receives and sends that wait for a match, but for those that are shown elsewhere.
func (w *Worker) Pending(shown func(*Request) bool) (list diag.List[diag.Request]) {
	add := func(r *Request) {
		if r != nil && !shown(r) {
			list.Add(r.Describe)
		}
	}
	for r := range w.posted.All() {
		add(r)
	}
	for i := range w.peers {
		for _, r := range w.peers[i].refs.requests {
			add(r)
		}
	}
	return list
}

// Unmatched lists the messages that have no receive.
func (w *Worker) Unmatched() (list diag.List[diag.Message]) {
	for m := range w.unexpected.All() {
		list.Add(m.describe)
	}
	return list
}

// Leftovers lists the messages that the program has never received. What a failure has stranded is not its mistake.
func (w *Worker) Leftovers() diag.List[diag.Message] {
	list := w.comms.dropped
	for m := range w.unexpected.All() {
		if m.entry.Key.Context()%2 == 0 && !m.from.dead {
			list.Add(m.describe)
		}
	}
	return list
}

// explainGoodbye says what a peer's Finalize has left without a match and, as a mistyped tag is
// the likeliest cause, what that peer has sent instead.
func (r *Request) explainGoodbye(rank int) error {
	g := r.group
	if g.carriesCollectives() {
		text := fmt.Sprintf("%v, and has not joined %s, which rank %d has called", ErrFinalized, r.Collective(), g.rank)
		return &Ending{Text: text, Invalid: true, Finalized: true}
	}
	var instead string
	key := match.Key{Label: g.label(0), Source: int32(g.JobRank(rank)), Wild: match.AnyTag}
	if found := g.worker.unexpected.Find(key); found != nil {
		instead = "; unmatched message: " + found.Owner.describe().String()
	}
	return fmt.Errorf("%w, which leaves without a match: %v%s", ErrFinalized, r.Describe(), instead)
}
