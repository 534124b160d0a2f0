package shmq

import (
	"sync/atomic"

	"github.com/mpiwire/mpiwire/internal/cpu"
	"github.com/mpiwire/mpiwire/internal/wire"
)

// The peer can write anything into the segment at any time, so the reader loads each
// length once, and checks it before use.
type reader struct {
	ring
	seq                 uint32
	head                *slot // the ring's next slot
	headMark            uint32
	slotsRead, bulkRead uint32
	slotsTold, bulkTold uint32 // the position last published
	rally               rally

	slot        *slot  // the slot being read, until its bytes are consumed
	unread      []byte // of that slot or its chunk
	batch       []byte // the records that are left, if its chunk is a batch
	batchSlot   *slot  // the batch's; slot is nil meanwhile
	record      int    // the size of the first of them
	hasChunk    bool
	bulkHeld    uint32 // the room that its chunk takes in the ring
	buffer      place  // of the frame's last chunk in a reply buffer, or inRing
	bufferChunk int    // and its length
	unarrived   int    // bytes of the frame in slots still to come
	err         error
}

// Begun reports whether a frame has been found and not consumed. It touches no shared memory.
func (l *Link) Begun() bool { return l.in.slot != nil || len(l.in.batch) > 0 }

func (r *reader) expect() { r.head, r.headMark = r.slotAt(r.slotsRead), r.lapMark(r.slotsRead) }

// arrived reports whether the peer has published the next slot, which is then the one being read.
// The atomic loads order the stamp before the contents; partner: Write.
func (l *Link) arrived() bool {
	s := l.inReplyLine(l.linesHeld.likely)
	if s == nil {
		if s = l.in.head; atomic.LoadUint32(&s.stamp) != l.in.seq|l.in.headMark {
			if s = l.inReplyLine(l.linesHeld.likely ^ 1); s == nil {
				return false
			}
		}
	}
	l.in.slot = s
	return true
}

// Ready reports whether there is something to read.
func (l *Link) Ready() bool { return l.Begun() || l.arrived() }

// Peek shows the next frame, with its first chunk if it has several.
func (l *Link) Peek() (wire.Header, []byte, bool) {
	r := &l.in
	s := r.slot
	if s == nil {
		return l.peekAnew()
	}
	kindLen := atomic.LoadUint32(&s.kindLen)
	h := wire.Header{Kind: wire.Kind(kindLen >> 24), Len: kindLen & (1<<24 - 1), Ref: s.ref, Arg: s.arg}
	if h.Len > InlineSize {
		return l.peekChunk(h)
	}
	return h, s.inline[:h.Len], true
}

// peekAnew is for when neither Await nor Ready has found the slot.
func (l *Link) peekAnew() (wire.Header, []byte, bool) {
	if len(l.in.batch) > 0 {
		return l.in.peekRecord()
	}
	if l.in.err != nil || !l.arrived() {
		return wire.Header{}, nil, false
	}
	return l.Peek()
}

func (l *Link) peekChunk(h wire.Header) (wire.Header, []byte, bool) {
	switch r := &l.in; {
	case h.Len <= wire.MaxPayload:
		r.unread = l.openChunk(r.slot, int(h.Len))
		r.unarrived = int(h.Len) - len(r.unread)
		return h, r.unread, r.err == nil
	case h.Len == batchLength:
		if r.batch = l.openChunk(r.slot, batchBytes); r.err == nil {
			cpu.Own(&r.batch[0], len(r.batch))
			r.slot, r.batchSlot = nil, r.slot
			return r.peekRecord()
		}
	default:
		r.err = wire.Corrupt("frame length", uint64(h.Len))
	}
	return wire.Header{}, nil, false
}

// ReadInto copies as much of the payload as has arrived.
func (l *Link) ReadInto(dst []byte) (read int) {
	r := &l.in
	for read < len(dst) && (len(r.unread) > 0 || l.nextChunk()) {
		n := cpu.Copy(dst[read:], r.unread)
		read += n
		if n < len(r.unread) {
			r.unread = r.unread[n:]
			break
		}
		l.Consume()
	}
	return read
}

func (l *Link) nextChunk() bool {
	r := &l.in
	if r.slot == nil && !l.arrived() {
		return false
	}
	r.unread = l.openChunk(r.slot, r.unarrived)
	r.unarrived -= len(r.unread)
	return r.err == nil
}

// openChunk returns the chunk that a slot announces. If there can be no such chunk, it fails the link.
func (l *Link) openChunk(s *slot, longest int) []byte {
	r := &l.in
	n, at := s.chunk()
	space := r.bulkAt(r.bulkRead)
	if at != inRing {
		space = l.buffers[at.buffer()]
		space = space[min(at.offset(), len(space)):]
	}
	if n == 0 || n > min(len(space), longest) {
		r.err = wire.Corrupt("chunk length", uint64(n))
		return nil
	}
	if r.hasChunk = true; at == inRing {
		r.bulkHeld = wholeLines(n)
	} else if r.buffer, r.bufferChunk = at, n; n <= maxOwnedChunk {
		cpu.Own(&space[0], n) // our reply will go there
	}
	return space[:n]
}

// Consume passes a record of a batch, or gives up the slot that was being read, and its chunk.
func (l *Link) Consume() {
	r := &l.in
	s := r.slot
	if s == nil {
		if r.batch = r.batch[r.record:]; len(r.batch) > 0 {
			return
		}
		s = r.batchSlot
	}
	r.slot, r.seq, r.rally.chunk = nil, r.seq+seqStep, 0
	cpu.Publish(&l.wroteLast, 0)
	if s != r.head {
		if l.gainLine(s); !r.hasChunk {
			return
		}
	} else {
		if cpu.HasChiplets() {
			// These processors fetch a line ahead for writing only if they have no copy of it.
			// A store takes the writer's copy away.
			s.ref = 0
		}
		r.slotsRead, r.rally.length = r.slotsRead+1, 0
		r.expect()
	}
	l.releaseSpace()
}

func (l *Link) releaseSpace() {
	r := &l.in
	if r.hasChunk {
		r.bulkRead, r.bulkHeld, r.unread, r.hasChunk = r.bulkRead+r.bulkHeld, 0, nil, false
		if r.buffer != inRing && r.unarrived == 0 {
			l.buffersHeld.gain(r.buffer.buffer())
			l.warm[r.buffer.buffer()] = r.buffer.offset() + r.bufferChunk
			r.buffer, r.rally.chunk = inRing, r.bufferChunk
		}
	}
	// A writer is refused only when a ring is over three quarters full, so telling it of every
	// quarter is enough, and keeps that cache line still.
	if r.slotsRead-r.slotsTold >= uint32(len(r.slots)/4) || r.bulkRead-r.bulkTold >= uint32(len(r.bulk)/4) {
		l.publishPosition()
	}
}

func (l *Link) publishPosition() {
	r := &l.in
	r.slotsTold, r.bulkTold = r.slotsRead, r.bulkRead
	// These order our reads before the peer's overwriting (partner: slotRoom), and
	// themselves before the load of the flag (partner: Arm).
	l.mine.slotsRead.Store(r.slotsRead)
	l.mine.bulkRead.Store(r.bulkRead)
	if l.out.distance.measured {
		l.mine.beacon.Store(r.bulkRead)
	}
	if l.theirs.asleep.Load() == wantsFramesOrRoom {
		l.ringDoorbell()
	}
}
