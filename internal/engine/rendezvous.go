package engine

import (
	"errors"
	"fmt"

	"github.com/mpiwire/mpiwire/internal/wire"
)

// The stages: the sender offers (send.go), the receiver fetches, the sender is answered and
// writes fragments, and the receiver stores them.

var errContextEnded = errors.New("it has given up the collectives of this communicator")

// wanted is how many of a matched message's bytes fit the receive.
func (r *request) wanted() int { return min(r.size, len(r.buf)) }

// fetch gets the bytes of the offer that r has matched. r.ref is the sender's.
func (e *Engine) fetch(r *request) {
	switch p := r.peer; {
	case p.failure != nil:
		r.err = r.group.blame(p, p.failure)
	case p == e.self:
		send := p.refs.get(r.ref, opSend)
		for send.moved = 0; send.moved < r.wanted(); {
			send.advance(copy(r.buf[send.moved:], send.unsent()))
		}
		e.answer(p, kindTaken, r.ref, 0)
	case r.wanted() == 0:
		e.answer(p, kindTaken, r.ref, 0)
	case e.copiesOnce(r):
		e.queuePull(r)
	default:
		e.accept(r)
	}
}

// accept asks for the bytes through the link.
func (e *Engine) accept(r *request) {
	p := r.peer
	r.moved = 0
	e.inbound++
	h := wire.Header{Kind: kindAccept, Ref: r.ref, Arg: uint64(r.wanted())}
	e.tell(p, frame{header: h, note: makeNote(uint64(p.refs.add(r)), 0)})
}

// answer completes or refuses a send that waits on the peer's ref.
func (e *Engine) answer(p *peer, kind wire.Kind, ref uint32, arg uint64) {
	h := wire.Header{Kind: kind, Ref: ref, Arg: arg}
	if p == e.self {
		_ = e.answered(p, h, nil) // fails only if teardown has ended the send already
	} else {
		e.tell(p, frame{header: h})
	}
}

func (e *Engine) answered(p *peer, h wire.Header, n *note) error {
	r := p.refs.get(h.Ref, opSend)
	if r == nil {
		return wire.Corrupt("answer to unknown send", uint64(h.Ref))
	}
	if h.Kind == kindAccept && (h.Arg == 0 || h.Arg > uint64(r.size)) {
		return wire.Corrupt("accepted length", h.Arg)
	}
	p.refs.remove(h.Ref)
	if p.single.helping == r {
		p.single.helping = nil
	}
	switch {
	case h.Kind == kindTaken:
		e.release(r)
	case h.Kind == kindAccept:
		ref, _ := n.values()
		r.ref, r.size, r.moved, r.held = uint32(ref), int(h.Arg), 0, false
		p.streams.push(r)
		e.push(p)
	case h.Arg == refusedFinalized:
		e.fail(r, r.group.blame(p, ErrFinalized))
	case h.Arg == refusedFreed:
		e.fail(r, fmt.Errorf("rank %d: %w: rank %d has freed or dropped the communicator, or the message that it probed, which leaves without a match: %s",
			r.group.rank, ErrInvalid, r.group.place(p.rank), r.describe()))
	case r.group.refusal() != nil:
		e.fail(r, r.group.refusal())
	default:
		e.fail(r, r.group.blame(p, errContextEnded))
	}
	return nil
}

// unsent returns the next stretch of a send's bytes.
func (r *request) unsent() []byte {
	if len(r.parts) > 0 {
		return r.parts[0]
	}
	return r.buf[r.moved:]
}

// advance passes over the front of what is unsent.
func (r *request) advance(n int) {
	if r.moved += n; len(r.parts) > 0 {
		if r.parts[0] = r.parts[0][n:]; len(r.parts[0]) == 0 {
			r.parts = r.parts[1:]
		}
	}
}

// writeFragment starts a fragment of the accepted send whose turn it is. With several cards, a lane
// gets one whenever it has finished its last, so each carries what it can.
func (e *Engine) writeFragment(l *lane) bool {
	p := l.peer
	r := *p.streams.front()
	limit := wire.MaxPayload
	if len(p.rails) > 0 {
		limit = railFragment
	}
	fragment := r.unsent()
	fragment = fragment[:min(len(fragment), limit, r.size-r.moved)]
	h := wire.Header{Kind: kindData, Len: uint32(len(fragment)), Ref: r.ref, Arg: uint64(r.moved)}
	r.holds++
	if !e.write(l, h, fragment, r) {
		r.holds--
		return false
	}
	if l == p.first {
		p.queueShare = len(fragment)
	}
	p.streams.pop()
	if r.advance(len(fragment)); r.moved == r.size {
		e.release(r)
	} else {
		p.streams.push(r)
	}
	return true
}

func (e *Engine) openData(l *lane, h wire.Header) error {
	r := l.peer.refs.get(h.Ref, opReceive)
	if r == nil {
		return wire.Corrupt("data for unknown receive", uint64(h.Ref))
	}
	if wanted := uint64(r.wanted()); h.Arg > wanted || uint64(h.Len) > min(wanted-h.Arg, wanted-uint64(r.moved)) {
		return wire.Corrupt("data past the buffer, at offset", h.Arg)
	}
	r.holds++
	e.inbound++
	l.in.request, l.in.dst = r, r.buf[h.Arg:h.Arg+uint64(h.Len)]
	if r.moved += int(h.Len); r.moved == r.wanted() {
		l.peer.refs.remove(h.Ref)
		e.endInbound(r)
	}
	return nil
}

// endInbound releases a hold that e.inbound counts.
func (e *Engine) endInbound(r *request) {
	e.inbound--
	e.release(r)
}
