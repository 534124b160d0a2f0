package proto

import (
	"errors"
	"fmt"

	"github.com/mpiwire/mpiwire/internal/transport"
	"github.com/mpiwire/mpiwire/internal/wire"
)

// The stages: the sender sends an RTS. On the match, the receiver fetches: by a single copy, or by
// a CTS. The sender is answered and writes fragments, and the receiver stores them.

var errContextEnded = errors.New("it has given up the collectives of this communicator")

// sendRTS sends the envelope alone. The bytes follow when it has been matched.
func (w *Worker) sendRTS(r *Request) *Request {
	p := r.peer
	r.heldBack, r.extra().moved = r.size <= p.EagerLimit && !r.sync, 0
	h := wire.Header{Kind: kindRTS, Ref: p.refs.add(r), Arg: r.group.label(int(r.tag))}
	switch {
	case p == w.self:
		w.receiveRTS(p, h, r.size, 0)
	case p.HasMemory && len(r.buf) >= w.tuning.SingleCopyFrom:
		w.tell(p, frame{header: h, note: makeNote(uint64(r.size), transport.Address(r.buf))})
	default:
		w.tell(p, frame{header: h, note: makeNote(uint64(r.size), 0)})
	}
	w.release(r)
	return r
}

func (w *Worker) receiveRTS(p *peer, h wire.Header, size int, address uint64) {
	p.traffic.received(size)
	m := w.newMessage(p, h, size)
	m.address = address
	w.arrive(m)
}

// wanted is how many of a matched message's bytes fit the receive.
func (r *Request) wanted() int { return min(r.size, len(r.buf)) }

// fetch gets the bytes of the RTS that r has matched. r.rare.ref is the sender's.
func (w *Worker) fetch(r *Request) {
	switch p := r.peer; {
	case p.state == failed:
		r.setError(r.group.blame(p, p.cause))
	case p == w.self:
		send := p.refs.get(r.rare.ref, OpSend)
		for send.rare.moved = 0; send.rare.moved < r.wanted(); {
			send.advance(copy(r.buf[send.rare.moved:], send.unsent()))
		}
		w.answer(p, kindTaken, r.rare.ref, 0)
	case r.wanted() == 0:
		w.answer(p, kindTaken, r.rare.ref, 0)
	case w.copiesOnce(r):
		w.queuePull(r)
	default:
		w.sendCTS(r)
	}
}

// sendCTS asks for the bytes through the link.
func (w *Worker) sendCTS(r *Request) {
	p := r.peer
	r.rare.moved = 0
	w.inbound++
	h := wire.Header{Kind: kindCTS, Ref: r.rare.ref, Arg: uint64(r.wanted())}
	w.tell(p, frame{header: h, note: makeNote(uint64(p.refs.add(r)), 0)})
}

// answer completes or refuses a send that waits on the peer's ref.
func (w *Worker) answer(p *peer, kind wire.Kind, ref uint32, arg uint64) {
	h := wire.Header{Kind: kind, Ref: ref, Arg: arg}
	if p == w.self {
		_ = w.answered(p, h, nil) // fails only if teardown has ended the send already
	} else {
		w.tell(p, frame{header: h})
	}
}

func (w *Worker) answered(p *peer, h wire.Header, n *note) error {
	r := p.refs.get(h.Ref, OpSend)
	if r == nil {
		return wire.Corrupt("answer to unknown send", uint64(h.Ref))
	}
	if h.Kind == kindCTS && (r.rare == nil || h.Arg == 0 || h.Arg > uint64(r.size)) {
		return wire.Corrupt("CTS for length", h.Arg)
	}
	p.refs.remove(h.Ref)
	if p.single.helping == r {
		p.single.helping = nil
	}
	switch {
	case h.Kind == kindTaken:
		r.dropParts()
		w.release(r)
	case h.Kind == kindCTS:
		ref, _ := n.values()
		r.rare.ref, r.size, r.rare.moved, r.heldBack = uint32(ref), int(h.Arg), 0, false
		p.streams.push(r)
		w.push(p)
	case h.Arg == refusedFinalized:
		w.fail(r, r.group.blame(p, ErrFinalized))
	case h.Arg == refusedFreed:
		w.fail(r, fmt.Errorf("rank %d: %w: rank %d has freed or dropped the communicator, or the message that it probed, which leaves without a match: %s",
			r.group.rank, ErrInvalid, r.group.place(p.rank), r.Describe()))
	case r.group.refusal() != nil:
		w.fail(r, r.group.refusal())
	default:
		w.fail(r, r.group.blame(p, errContextEnded))
	}
	return nil
}

// unsent returns the next stretch of a send's bytes.
func (r *Request) unsent() []byte {
	if len(r.rare.parts) > 0 {
		return r.rare.parts[0]
	}
	return r.buf[r.rare.moved:]
}

func (r *Request) dropParts() {
	if r.rare != nil {
		r.rare.parts = nil
	}
}

// advance passes over the front of what is unsent.
func (r *Request) advance(n int) {
	if r.rare.moved += n; len(r.rare.parts) > 0 {
		if r.rare.parts[0] = r.rare.parts[0][n:]; len(r.rare.parts[0]) == 0 {
			r.rare.parts = r.rare.parts[1:]
		}
	}
}

// writeFragment starts a fragment of the send that is next in rotation. With rails, a lane
// gets one whenever it has finished its last, so each carries what it can.
func (w *Worker) writeFragment(l *Lane) bool {
	p := l.peer
	r := *p.streams.front()
	limit := w.tuning.Fragment
	if len(p.rails) > 0 {
		limit = w.tuning.RailFragment
	}
	fragment := r.unsent()
	fragment = fragment[:min(len(fragment), limit, r.size-r.rare.moved)]
	h := wire.Header{Kind: kindData, Len: uint32(len(fragment)), Ref: r.rare.ref, Arg: uint64(r.rare.moved)}
	r.holds++
	if !w.write(l, h, fragment, r, false) {
		r.holds--
		return false
	}
	if l == p.first {
		p.queueShare = len(fragment)
	}
	p.streams.pop()
	if r.advance(len(fragment)); r.rare.moved == r.size {
		r.dropParts()
		w.release(r)
	} else {
		p.streams.push(r)
	}
	return true
}

func (w *Worker) openData(l *Lane, h wire.Header) error {
	r := l.peer.refs.get(h.Ref, OpReceive)
	if r == nil {
		return wire.Corrupt("data for unknown receive", uint64(h.Ref))
	}
	if wanted := uint64(r.wanted()); h.Arg > wanted || uint64(h.Len) > min(wanted-h.Arg, wanted-uint64(r.rare.moved)) {
		return wire.Corrupt("data past the buffer, at offset", h.Arg)
	}
	r.holds++
	w.inbound++
	l.in.request, l.in.dst = r, r.buf[h.Arg:h.Arg+uint64(h.Len)]
	if r.rare.moved += int(h.Len); r.rare.moved == r.wanted() {
		l.peer.refs.remove(h.Ref)
		w.endInbound(r)
	}
	return nil
}

// endInbound releases a hold that w.inbound counts.
func (w *Worker) endInbound(r *Request) {
	w.inbound--
	w.release(r)
}
