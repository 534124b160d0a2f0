package proto

import (
	"math"

	"github.com/mpiwire/mpiwire/internal/cpu"
	"github.com/mpiwire/mpiwire/internal/match"
	"github.com/mpiwire/mpiwire/internal/transport"
	"github.com/mpiwire/mpiwire/internal/wire"
)

// Poll peeks at each frame, and hands it to deliver, if it is an eager message, or to openFrame.
// A payload that is not all there yet is left to readPayload, and its frame to closeFrame.

// incoming is the frame whose payload a lane is reading.
type incoming struct {
	open    bool
	header  wire.Header
	dst     []byte   // where the next bytes go
	excess  int      // bytes after those that do not fit the receive
	request *Request // the lane has a hold on it
	message *Message
	note    note
	text    []byte
}

// lazyBatch bounds the frames of a lazy Poll.
const lazyBatch = 64

// Poll reads a lane, and reports whether there was anything.
//
// If lazy, it may leave frames in the link, and must then be called again. It does so once it has
// completed a request, since a message that it took before its receive would be copied twice.
// Otherwise it reads until the link shows no more, which must bound its own bursts.
func (w *Worker) Poll(l *Lane, lazy bool) (moved bool) {
	p, before := l.peer, w.completions
	for n := 1; ; n++ {
		if !l.in.open {
			h, payload, ok := l.link.Peek()
			if !ok {
				break
			}
			transport.RaceAcquire()
			var err error
			if isEager(h.Kind) && l == p.first {
				posted := w.posted.Find(match.Key{Label: h.Arg, Source: p.rank})
				if posted == nil && lazy && w.completions != before {
					return true
				}
				err = w.deliver(p, h, payload, posted)
			} else {
				err = w.openFrame(l, h, payload)
			}
			if moved = true; err != nil {
				w.failPeer(p, err)
				return true
			}
		}
		if l.in.open {
			if moved = l.readPayload() || moved; len(l.in.dst)+l.in.excess > 0 {
				break
			}
			if err := w.closeFrame(l); err != nil {
				w.failPeer(p, err)
				return true
			}
		}
		if lazy && (n == lazyBatch || w.completions != before && w.posted.Empty()) {
			return true
		}
	}
	if err := l.link.Err(); err != nil {
		w.laneEnded(l, err)
		return true
	}
	return moved
}

// deliver gives an eager message to the earliest receive that fits, or else to a buffer of our own.
func (w *Worker) deliver(p *peer, h wire.Header, payload []byte, posted *match.Entry[Request]) error {
	var r *Request
	var m *Message
	var dst []byte
	size := int(h.Len)
	w.frames++
	p.traffic.received(size)
	switch {
	case posted != nil && posted.Owner.receives(size):
		w.posted.Remove(posted)
		r = posted.Owner
		r.op, r.peer, r.tag, r.size = OpReceive, p, int(h.Arg&match.MaxTag), size
		dst = r.buf[:min(size, len(r.buf))]
	case p.held+charge(size) > w.tuning.Credit:
		return wire.Corrupt("past its credit, a message of length", uint64(size))
	default:
		m = w.newMessage(p, h, size)
		dst = m.data
	}
	switch {
	case len(payload) < size:
		if p.first.in = (incoming{open: true, header: h, dst: dst, excess: size - len(dst), request: r, message: m}); r != nil {
			w.inbound++
		}
		return nil
	case len(dst) == 8:
		*(*[8]byte)(dst) = [8]byte(payload) // a word needs no call
	default:
		cpu.Copy(dst, payload)
	}
	if p.first != nil { // a rank has no link to itself
		p.first.link.Consume()
	}
	if r != nil {
		w.acknowledge(p, h)
		w.release(r)
	} else {
		w.arrive(m)
	}
	return nil
}

// acknowledge tells the sender of an eager message that a receive has it.
func (w *Worker) acknowledge(p *peer, h wire.Header) {
	if w.repay(p, charge(int(h.Len))); h.Kind == kindSync {
		w.answer(p, kindTaken, h.Ref, 0)
	}
}

// openFrame decides where the payload of any other frame goes.
func (w *Worker) openFrame(l *Lane, h wire.Header, payload []byte) error {
	in := &l.in
	if in.open, in.header, in.dst = true, h, nil; h.Kind < kindAsk { // the rest is no sign of progress
		w.frames++
	}
	switch {
	case h.Kind == kindData:
		if err := w.openData(l, h); err != nil {
			return err
		}
	case l != l.peer.first:
		return wire.Corrupt("on a rail, frame kind", uint64(h.Kind))
	case hasNote(h.Kind) && int(h.Len) == len(in.note):
		in.dst = in.note[:]
	case hasText(h.Kind):
		in.text = make([]byte, h.Len)
		in.dst = in.text
	case hasNote(h.Kind) || h.Len != 0:
		return wire.Corrupt("control frame of length", uint64(h.Len))
	}
	if len(payload) == len(in.dst) {
		cpu.Copy(in.dst, payload)
		l.link.Consume()
		in.dst = nil
	}
	return nil
}

// readPayload reports whether any bytes have come.
func (l *Lane) readPayload() (moved bool) {
	in := &l.in
	if len(in.dst) > 0 {
		read := l.link.ReadInto(in.dst)
		if in.dst, moved = in.dst[read:], read > 0; len(in.dst) > 0 {
			return moved
		}
	}
	if in.dst = nil; in.excess > 0 {
		sink := make([]byte, min(in.excess, 32<<10))
		for read := 1; in.excess > 0 && read > 0; in.excess -= read {
			read = l.link.ReadInto(sink[:min(len(sink), in.excess)])
			moved = moved || read > 0
		}
	}
	return moved
}

// closeFrame acts on a frame whose payload is all there.
func (w *Worker) closeFrame(l *Lane) error {
	p, in := l.peer, &l.in
	h, r, m := in.header, in.request, in.message
	in.open, in.request, in.message = false, nil, nil
	switch {
	case h.Kind == kindData:
		w.endInbound(r)
	case r != nil:
		w.acknowledge(p, h)
		w.endInbound(r)
	case m != nil:
		w.arrive(m) // only now does it join the queue, so a receive never finds half a message
	default:
		return w.control(p, h, &in.note, in.text)
	}
	return nil
}

func (w *Worker) control(p *peer, h wire.Header, n *note, text []byte) error {
	switch h.Kind {
	case kindRTS:
		size, address := n.values()
		if size > math.MaxInt {
			return wire.Corrupt("message length", size)
		}
		w.receiveRTS(p, h, int(size), address)
	case kindTaken, kindCTS, kindRefuse:
		return w.answered(p, h, n)
	case kindInvite:
		return w.invited(p, h, n)
	case kindHelped:
	case kindCredit:
		if h.Arg > uint64(w.tuning.Credit-p.credit) {
			return wire.Corrupt("credit", h.Arg)
		}
		p.credit += int(h.Arg)
	case kindGoodbye:
		w.peerLeft(p, h)
	case kindAsk:
		w.asked(p, h.Arg)
	case kindCalls:
		return w.compareCalls(p, h.Arg, text)
	case kindEnded:
		return w.heardEnding(text)
	default:
		return wire.Corrupt("frame kind", uint64(h.Kind))
	}
	return nil
}
