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

// delivery is what has become of a frame.
type delivery uint8

const (
	served     delivery = iota // it may have completed a request
	kept                       // it waits for its receive
	opened                     // its payload is not all there
	leftInLink                 // nothing has taken it, or it has made the peer fail
)

// Poll reads a lane, and reports whether there was anything.
//
// If lazy, it may leave frames in the link, and must then be called again. It does so once it has
// served a request, since a message that it took before its own receive would be copied twice.
// Otherwise it reads until the link shows no more. Such a link must show no more now and then, even in a flood.
func (w *Worker) Poll(l *Lane, lazy bool) bool {
	if l.in.open {
		return w.resume(l, lazy)
	}
	outcome := kept
	for n := 0; ; n++ {
		h, payload, ok := l.link.Peek()
		if !ok {
			return w.checkEnd(l) || n > 0
		}
		transport.RaceAcquire()
		mayLeave := lazy && outcome == served
		if !isEager(h.Kind) || l.path == Rail {
			outcome = w.openFrame(l, h, payload)
		} else if outcome = w.deliver(l.peer, h, payload, nil); outcome == leftInLink && !mayLeave {
			outcome = w.keepUnexpected(l.peer, h, payload)
		}
		if outcome == opened {
			outcome, _ = w.readPayload(l)
		}
		if outcome >= opened || lazy && (outcome == served && w.posted.Empty() || n == lazyBatch) {
			return true
		}
	}
}

// resume goes on with a frame that has been opened.
func (w *Worker) resume(l *Lane, lazy bool) bool {
	outcome, moved := w.readPayload(l)
	if outcome < opened && !lazy {
		w.Poll(l, false)
	}
	return moved
}

func (w *Worker) checkEnd(l *Lane) bool {
	err := l.link.Err()
	if err != nil {
		w.laneEnded(l, err)
	}
	return err != nil
}

// deliver gives an eager message to the earliest receive that fits, and otherwise leaves it where it is.
// last, if not nil, stands behind those that are posted, and takes only a message that is whole and not too long.
func (w *Worker) deliver(p *peer, h wire.Header, payload []byte, last *Request) delivery {
	key, size, r := match.Key{Label: h.Arg, Source: p.rank}, int(h.Len), last
	posted := w.posted.Head()
	if posted != nil && posted.Key != key {
		posted = w.posted.Find(key)
	}
	if posted != nil {
		if r = posted.Owner; !r.receives(size) {
			return leftInLink
		}
		if w.posted.Unlink(posted); posted.Indexed() {
			w.posted.Unindex(posted)
		}
	} else if r == nil || len(payload) < size || len(r.buf) < size || !r.entry.Key.Fits(key) {
		return leftInLink
	}
	w.frames++
	p.traffic.received(size)
	r.op, r.peer, r.tag, r.size = OpReceive, p, int32(h.Arg&match.MaxTag), size
	switch {
	case len(payload) < size:
		dst := r.buf[:min(size, len(r.buf))]
		p.first.in, w.inbound = incoming{open: true, header: h, dst: dst, excess: size - len(dst), request: r}, w.inbound+1
		return opened
	case len(payload) == 8 && len(r.buf) >= 8:
		*(*[8]byte)(r.buf) = [8]byte(payload) // a word needs no call
	case size > 0:
		cpu.Copy(r.buf, payload)
	}
	if p.first != nil { // a rank has no link to itself
		p.first.link.Consume()
	}
	if w.repay(p, charge(size)); h.Kind == kindSync {
		w.answer(p, kindTaken, h.Ref, 0)
	}
	w.release(r)
	return served
}

// keepUnexpected copies an eager message to a buffer of our own.
func (w *Worker) keepUnexpected(p *peer, h wire.Header, payload []byte) delivery {
	size := int(h.Len)
	if p.held+charge(size) > w.tuning.Credit {
		return w.reject(p, wire.Corrupt("past its credit, a message of length", uint64(size)))
	}
	w.frames++
	p.traffic.received(size)
	m := w.newMessage(p, h, size)
	if len(payload) < size {
		p.first.in = incoming{open: true, header: h, dst: m.data, message: m}
		return opened
	}
	if cpu.Copy(m.data, payload); p.first != nil {
		p.first.link.Consume()
	}
	if w.arrive(m) {
		return served
	}
	return kept
}

// reject fails the peer if a frame of its has given an error.
func (w *Worker) reject(p *peer, err error) delivery {
	if err == nil {
		return served
	}
	w.failPeer(p, err)
	return leftInLink
}

// openFrame takes any other frame.
func (w *Worker) openFrame(l *Lane, h wire.Header, payload []byte) delivery {
	if err := w.placePayload(l, h); err != nil {
		return w.reject(l.peer, err)
	}
	if len(payload) < len(l.in.dst) {
		return opened
	}
	cpu.Copy(l.in.dst, payload)
	l.link.Consume()
	return w.reject(l.peer, w.closeFrame(l))
}

func (w *Worker) placePayload(l *Lane, h wire.Header) error {
	in := &l.in
	if in.open, in.header, in.dst = true, h, nil; h.Kind < kindAsk { // the rest is no sign of progress
		w.frames++
	}
	switch {
	case h.Kind == kindData:
		return w.openData(l, h)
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
	return nil
}

// readPayload takes what has come of an open frame, and closes that if it is all.
func (w *Worker) readPayload(l *Lane) (_ delivery, moved bool) {
	if moved = l.readInto(); len(l.in.dst)+l.in.excess > 0 {
		return opened, w.checkEnd(l) || moved
	}
	if err := w.closeFrame(l); err != nil {
		return w.reject(l.peer, err), true
	}
	return served, true
}

func (l *Lane) readInto() (moved bool) {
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
	in.open, in.dst, in.request, in.message = false, nil, nil, nil
	switch {
	case h.Kind == kindData:
		w.endInbound(r)
	case r != nil:
		if w.repay(p, charge(int(h.Len))); h.Kind == kindSync {
			w.answer(p, kindTaken, h.Ref, 0)
		}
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
