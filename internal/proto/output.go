package proto

import (
	"iter"

	"github.com/mpiwire/mpiwire/internal/transport"
	"github.com/mpiwire/mpiwire/internal/wire"
)

// What a link has no room for waits in its peer's queues, and the peer is busy until Push has written it.

// frame waits for room on a link.
type frame struct {
	header  wire.Header
	request *Request // whose buffer is the payload; the frame has a hold on it
	note    note
	text    []byte
}

// tell sends a frame that has no payload but its note or text.
func (w *Worker) tell(p *peer, f frame) {
	if f.header.Len = uint32(len(f.text)); hasNote(f.header.Kind) {
		f.header.Len = uint32(len(f.note))
	}
	if p.state != failed {
		w.emit(p, &f)
	}
}

// emit writes a frame if it can, and otherwise queues it.
func (w *Worker) emit(p *peer, f *frame) {
	if p.direct == nil || !w.writeFrame(p.first, f, false) {
		w.enqueue(p, *f)
	} else if p.first.unflushed {
		w.push(p)
	}
}

func (w *Worker) enqueue(p *peer, f frame) {
	if keepsOrder(f.header.Kind) {
		p.queue.push(f)
	} else {
		p.control.push(f)
	}
	w.connect(p)
	w.push(p)
}

// writeFrame starts a frame on an idle lane, and takes over its hold, unless the link has no room.
func (w *Worker) writeFrame(l *Lane, f *frame, more bool) bool {
	payload := f.text
	if f.request != nil {
		payload = f.request.buf
	} else if payload == nil {
		l.note = f.note // the frame will not outlast a partial write
		payload = l.note[:f.header.Len]
	}
	return w.write(l, f.header, payload, f.request, more)
}

func (w *Worker) write(l *Lane, h wire.Header, payload []byte, r *Request, more bool) bool {
	transport.RaceRelease()
	taken, status := l.link.Write(h, payload, more)
	if status == transport.Started || status == transport.Sent && more {
		l.started(payload[taken:], r)
	} else if status == transport.Sent && r != nil {
		w.release(r)
	}
	return status != transport.NoRoom
}

// started keeps r's hold until the link has taken the rest of the payload, and has been flushed.
func (l *Lane) started(rest []byte, r *Request) {
	if l.unflushed = true; len(rest) > 0 {
		l.rest, l.writing = rest, r
	} else if l.rest, l.writing = nil, nil; r != nil {
		l.staged = append(l.staged, r)
	}
}

// Flush sends what has been gathered. Every call that waits or polls begins with it.
func (w *Worker) Flush() {
	if w.epoch++; len(w.gathering) > 0 {
		w.flushGathered()
	}
}

// Gathering reports whether Flush has anything to send.
func (w *Worker) Gathering() bool { return len(w.gathering) > 0 }

func (w *Worker) flushGathered() {
	for _, p := range w.gathering {
		p.gathering, p.first.unflushed = false, true
		w.push(p)
	}
	w.gathering = w.gathering[:0]
}

// push writes what the peer's links have room for, and reports whether that was anything.
func (w *Worker) push(p *peer) (moved bool) {
	if p.first == nil || p.state == failed {
		return false
	}
	for l := range p.lanes {
		if moved = w.pushLane(l) || moved; l.backlogged() {
			w.markBusy(p)
		}
	}
	return moved
}

// backlogged reports whether the lane has something to write.
func (l *Lane) backlogged() bool {
	p := l.peer
	return len(l.rest) > 0 || l.unflushed || !p.streams.empty() || l == p.first && p.control.count+p.queue.count > 0
}

// pushLane writes a bounded batch: control frames, then envelopes, then one fragment. While both of
// the last two wait, each gets as many bytes as the other, however few the link takes at a time.
func (w *Worker) pushLane(l *Lane) (moved bool) {
	const batch = 256
	p := l.peer
	if len(l.rest) > 0 {
		transport.RaceRelease()
		if taken := l.link.WriteRest(l.rest); taken > 0 {
			l.started(l.rest[taken:], l.writing)
			moved = true
		}
	}
	for i := 0; i < batch && l == p.first && len(l.rest) == 0; i++ {
		queue := &p.control
		if queue.empty() && (p.streams.empty() || p.queueShare > 0) {
			queue = &p.queue
		}
		if queue.empty() || !w.writeFrame(l, queue.front(), queue.count > 1) {
			break
		}
		// A small frame costs as much time as a few hundred bytes do.
		p.queueShare, moved = max(p.queueShare-int(queue.pop().header.Len)-messageOverhead, 0), true
	}
	mayStream := l != p.first || p.control.empty() && (p.queue.empty() || p.queueShare <= 0)
	if len(l.rest) == 0 && !p.streams.empty() && mayStream && w.writeFragment(l) {
		moved = true
	}
	if l.unflushed && l.link.Flush() {
		for _, r := range l.staged {
			w.release(r)
			moved = true
		}
		l.unflushed, l.staged = false, l.staged[:0]
	}
	return moved
}

// markBusy has Push attend to the peer.
func (w *Worker) markBusy(p *peer) {
	if !p.busy {
		p.busy, p.direct, w.busy = true, nil, append(w.busy, p)
	}
	w.host.OutputWaits()
}

// Busy reports whether Push has anything to do.
func (w *Worker) Busy() bool { return len(w.busy) > 0 }

// BusyLanes yields the lanes of the busy peers, and whether each waits for room.
func (w *Worker) BusyLanes() iter.Seq2[*Lane, bool] {
	return func(yield func(*Lane, bool) bool) {
		for _, p := range w.busy {
			for l := range p.lanes {
				if !yield(l, l.backlogged()) {
					return
				}
			}
		}
	}
}

// Push advances the output that waits and the single copies, and reports whether anything has moved.
func (w *Worker) Push() (moved bool) {
	for i := 0; i < len(w.busy); {
		p := w.busy[i]
		moved = w.advanceCopies(p) || moved
		if moved = w.push(p) || moved; p.hasWork() {
			i++
			continue
		}
		last := len(w.busy) - 1
		if p.busy, w.busy[i], w.busy = false, w.busy[last], w.busy[:last]; !p.first.closed && p.state < left {
			p.direct = p.first.link
		}
	}
	return moved
}

func (p *peer) hasWork() bool {
	for l := range p.lanes {
		if l.backlogged() || p.single.active() {
			return true
		}
	}
	return false
}
