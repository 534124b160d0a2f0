package engine

import "github.com/mpiwire/mpiwire/internal/wire"

// frame waits for its turn on a link.
type frame struct {
	header  wire.Header
	request *request // whose buffer is the payload; the frame has a hold on it
	note    note
	text    []byte
}

// gathers reports whether an Isend may wait in the socket's staging for others to join it.
// The first after any blocking call may not, since a lone message should leave at once.
func (e *Engine) gathers(p *peer) bool {
	if p.epoch == e.epoch {
		return p.first != nil && p.first.ring == nil
	}
	p.epoch = e.epoch
	return false
}

// flushGathered starts a new epoch, and writes what the last one gathered.
func (e *Engine) flushGathered() {
	e.epoch++
	if len(e.busy) > 0 {
		e.attendBusy()
	}
}

// emit sends a frame whose payload is the request's buffer, and takes over the caller's hold.
func (e *Engine) emit(p *peer, h wire.Header, r *request, gather bool) {
	l := p.first
	if l == nil || len(l.rest) > 0 || p.hasQueued() || !e.write(l, h, r.buf, r) {
		e.connect(p)
		p.queue.push(frame{header: h, request: r})
		e.push(p)
		return
	}
	if gather || !e.flush(l) || len(l.rest) > 0 {
		e.markBusy(p)
	}
}

// tell sends a frame that has no payload but its note or text.
func (e *Engine) tell(p *peer, f frame) {
	if p.failure != nil {
		return
	}
	if hasNote(f.header.Kind) {
		f.header.Len = uint32(len(f.note))
	}
	raceRelease()
	if f.text != nil {
		f.header.Len = uint32(len(f.text))
	} else if p.ring != nil && !p.first.backlogged() && p.ring.Put(f.header, f.note[:f.header.Len]) {
		p.ring.Flush()
		return
	}
	if keepsOrder(f.header.Kind) {
		p.queue.push(f)
	} else {
		p.control.push(f)
	}
	e.push(p)
}

// write starts a frame on an idle lane, unless the link has no room.
func (e *Engine) write(l *lane, h wire.Header, payload []byte, r *request) bool {
	raceRelease()
	n, ok := l.link.Write(h, payload)
	if !ok {
		return false
	}
	l.unflushed = true
	if n < len(payload) {
		l.rest, l.out.request = payload[n:], r
	} else if r != nil {
		e.written(l, r)
	}
	return true
}

// written is called when a link has taken the last byte of a frame.
func (e *Engine) written(l *lane, r *request) {
	if l.ring != nil {
		e.release(r)
	} else {
		l.staged = append(l.staged, r)
	}
}

func (e *Engine) flush(l *lane) bool {
	if !l.link.Flush() {
		return false
	}
	l.unflushed = false
	if len(l.staged) > 0 {
		for _, r := range l.staged {
			e.release(r)
		}
		l.staged = l.staged[:0]
	}
	return true
}

// push writes what the peer's links have room for, and reports whether that was anything.
func (e *Engine) push(p *peer) (moved bool) {
	if p.first == nil || p.failure != nil {
		return false
	}
	for l := range p.lanes {
		moved = e.pushLane(l) || moved
		if l.backlogged() {
			e.markBusy(p)
		}
	}
	return moved
}

// backlogged reports whether the lane has something to write.
func (l *lane) backlogged() bool {
	p := l.peer
	return len(l.rest) > 0 || l.unflushed || !p.streams.empty() || l == p.first && p.hasQueued()
}

func (p *peer) hasQueued() bool { return p.control.count|p.queue.count|p.streams.count != 0 }

// pushLane writes a bounded batch: control frames, then envelopes, then one fragment. While both of
// the last two wait, each gets as many bytes as the other, however few the link takes at a time.
func (e *Engine) pushLane(l *lane) (moved bool) {
	const batch = 256
	p := l.peer
	if len(l.rest) > 0 {
		raceRelease()
		n := l.link.WriteRest(l.rest)
		l.rest, l.unflushed, moved = l.rest[n:], true, n > 0
		if r := l.out.request; len(l.rest) == 0 && r != nil {
			l.rest, l.out.request = nil, nil
			e.written(l, r)
		}
	}
	for i := 0; i < batch && l == p.first && len(l.rest) == 0; i++ {
		queue := &p.control
		if queue.empty() && (p.streams.empty() || p.queueShare > 0) {
			queue = &p.queue
		}
		if queue.empty() || !e.writeQueued(l, queue) {
			break
		}
		moved = true
	}
	mayStream := l != p.first || p.control.empty() && (p.queue.empty() || p.queueShare <= 0)
	if len(l.rest) == 0 && !p.streams.empty() && mayStream && e.writeFragment(l) {
		moved = true
	}
	if l.unflushed {
		completes := len(l.staged) > 0
		moved = e.flush(l) && completes || moved
	}
	return moved
}

func (e *Engine) writeQueued(l *lane, queue *fifo[frame]) bool {
	f := queue.front()
	payload := f.text
	if f.request != nil {
		payload = f.request.buf
	} else if payload == nil {
		l.out.note = f.note // the queue's entry will not outlast a partial write
		payload = l.out.note[:f.header.Len]
	}
	if !e.write(l, f.header, payload, f.request) {
		return false
	}
	// A small frame costs as much time as a few hundred bytes do.
	l.peer.queueShare = max(l.peer.queueShare-len(payload)-messageOverhead, 0)
	queue.pop()
	return true
}

// markBusy has later passes attend to the peer.
func (e *Engine) markBusy(p *peer) {
	if !p.busy {
		p.busy = true
		e.busy = append(e.busy, p)
	}
	if e.watching {
		e.summon() // the links were armed without this work in mind
	}
}

// attendBusy advances output and single copies, and forgets the peers that have none left.
func (e *Engine) attendBusy() (moved bool) {
	for i := 0; i < len(e.busy); {
		p := e.busy[i]
		moved = e.advanceCopies(p) || moved
		moved = e.push(p) || moved
		if p.hasWork() {
			i++
			continue
		}
		last := len(e.busy) - 1
		p.busy, e.busy[i], e.busy = false, e.busy[last], e.busy[:last]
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
