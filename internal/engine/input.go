package engine

import (
	"math"

	"github.com/mpiwire/mpiwire/internal/match"
	"github.com/mpiwire/mpiwire/internal/wire"
)

// incoming is the frame whose payload a lane is reading.
type incoming struct {
	open    bool
	header  wire.Header
	dst     []byte   // where the next bytes go
	excess  int      // bytes after those that do not fit the receive
	request *request // the lane has a hold on it
	message *message
	note    note
	text    []byte
}

// ringBatch bounds the frames read from one ring in a pass. A socket bounds its own bursts.
const ringBatch = 64

// drain reads a batch of frames, and reports whether there were any bytes. From a ring, it
// takes no more once w is satisfied: they would have to be copied twice.
func (e *Engine) drain(l *lane, w *waiter) (moved bool) {
	in := &l.in
	for n := 0; ; n++ {
		if !in.open {
			if l.ring != nil && e.takePosted(l, w) {
				return true
			}
			h, ok := l.link.Next()
			if !ok {
				break
			}
			raceAcquire()
			if h.Kind < kindAsk { // the rest is no sign of progress
				e.frames++
			}
			e.latest, moved = l.peer, true
			if err := e.openFrame(l, h); err != nil {
				e.failPeer(l.peer, err)
				return true
			}
		}
		if len(in.dst) > 0 {
			read := l.link.Read(in.dst)
			if read < len(in.dst) {
				in.dst, moved = in.dst[read:], moved || read > 0
				break
			}
			in.dst, moved = nil, true
		}
		if in.excess > 0 {
			moved = l.discard() || moved
			if in.excess > 0 {
				break
			}
		}
		if err := e.closeFrame(l); err != nil {
			e.failPeer(l.peer, err)
			return true
		}
		if l.ring != nil && (n >= ringBatch || w != nil && w.pending <= 0) {
			return true
		}
	}
	if err := l.link.Err(); err != nil {
		e.laneEnded(l, err)
		return true
	}
	return moved
}

func (l *lane) discard() (moved bool) {
	sink := make([]byte, min(l.in.excess, 32<<10))
	for l.in.excess > 0 {
		n := l.link.Read(sink[:min(len(sink), l.in.excess)])
		if n == 0 {
			break
		}
		l.in.excess, moved = l.in.excess-n, true
	}
	return moved
}

// openFrame decides where a frame's payload goes.
func (e *Engine) openFrame(l *lane, h wire.Header) error {
	p, in := l.peer, &l.in
	in.open, in.header = true, h
	switch {
	case h.Kind == kindData:
		return e.openData(l, h)
	case l != p.first:
		return wire.Corrupt("on a further card, frame kind", uint64(h.Kind))
	case h.Kind == kindEager || h.Kind == kindSync:
		return e.openEager(l, h)
	case hasNote(h.Kind) && int(h.Len) == len(in.note):
		in.dst = in.note[:]
	case hasText(h.Kind):
		in.text = make([]byte, h.Len)
		in.dst = in.text
	case hasNote(h.Kind) || h.Len != 0:
		return wire.Corrupt("control frame of length", uint64(h.Len))
	}
	return nil
}

func (e *Engine) openEager(l *lane, h wire.Header) error {
	p, in, size := l.peer, &l.in, int(h.Len)
	p.traffic.received(size)
	if found := e.posted.Find(match.Key{Label: h.Arg, Source: p.rank}); found != nil && found.Owner.receives(size) {
		r := found.Owner
		e.unpost(r)
		r.op, r.peer, r.tag, r.size = opReceive, p, int(h.Arg&match.MaxTag), size
		in.request, in.dst = r, r.buf[:min(size, len(r.buf))]
		in.excess = size - len(in.dst)
		e.inbound++
		return nil
	}
	if p.held+charge(size) > e.credit {
		return wire.Corrupt("past its credit, a message of length", uint64(size))
	}
	in.message = e.newMessage(p, h, size)
	in.dst = in.message.data
	return nil
}

// closeFrame acts on a frame whose payload is all there.
func (e *Engine) closeFrame(l *lane) error {
	p, in := l.peer, &l.in
	h, r := in.header, in.request
	in.open, in.request = false, nil
	switch {
	case h.Kind == kindData:
		e.endInbound(r)
	case r != nil:
		e.endInbound(r)
		e.repay(p, charge(int(h.Len)))
		if h.Kind == kindSync {
			e.answer(p, kindTaken, h.Ref, 0)
		}
	case in.message != nil:
		// Only now does it join the queue, so a receive never finds half a message.
		m := in.message
		in.message = nil
		e.arrive(m)
	default:
		return e.control(p, h, &in.note, in.text)
	}
	return nil
}

func (e *Engine) control(p *peer, h wire.Header, n *note, text []byte) error {
	switch h.Kind {
	case kindOffer:
		size, address := n.values()
		if size > math.MaxInt {
			return wire.Corrupt("message length", size)
		}
		p.traffic.received(int(size))
		m := e.newMessage(p, h, int(size))
		m.address = address
		e.arrive(m)
	case kindTaken, kindAccept, kindRefuse:
		return e.answered(p, h, n)
	case kindInvite:
		return e.invited(p, h, n)
	case kindHelped:
	case kindCredit:
		if h.Arg > uint64(e.credit-p.credit) {
			return wire.Corrupt("credit", h.Arg)
		}
		p.credit += int(h.Arg)
	case kindGoodbye:
		e.peerLeft(p, h)
	case kindAsk:
		e.asked(p, h.Arg)
	case kindCalls:
		return e.compareCalls(p, h.Arg, text)
	case kindEnded:
		return e.heardEnding(text)
	default:
		return wire.Corrupt("frame kind", uint64(h.Kind))
	}
	return nil
}
