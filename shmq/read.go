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

	slot      *slot  // the slot being read, until its bytes are consumed
	unread    []byte // of that slot or its chunk
	batch     []byte // the records that are left, if its chunk is a batch
	record    int    // the size of the first of them
	bulkHeld  uint32 // the room that its chunk takes in the ring
	tray      place  // of the frame's last chunk on a tray, or inRing
	trayChunk int    // and its length
	unarrived int    // bytes of the frame in slots still to come
	err       error
}

func (r *reader) expect() { r.head, r.headMark = r.slotAt(r.slotsRead), r.lapMark(r.slotsRead) }

// arrived returns the next slot, if the peer has published it.
// The atomic loads order the stamp before the contents; partner: put.
func (l *Link) arrived() *slot {
	if s := l.inTurn(l.linesHeld.likely); s != nil {
		return s
	}
	if atomic.LoadUint32(&l.in.head.stamp) == l.in.seq|l.in.headMark {
		return l.in.head
	}
	return l.inTurn(l.linesHeld.likely ^ 1)
}

// Ready reports whether there is something to read.
func (l *Link) Ready() bool { return l.in.slot != nil || l.arrived() != nil }

// Peek shows the next frame, with its first chunk if it has several.
func (l *Link) Peek() (wire.Header, []byte, bool) {
	r := &l.in
	if len(r.batch) > 0 {
		return r.peekRecord()
	}
	s := l.arrived()
	if s == nil || r.err != nil {
		return wire.Header{}, nil, false
	}
	kindLen := atomic.LoadUint32(&s.kindLen)
	h := wire.Header{Kind: wire.Kind(kindLen >> 24), Len: kindLen & (1<<24 - 1), Ref: s.ref, Arg: s.arg}
	switch r.slot = s; {
	case h.Len <= InlineSize:
		return h, s.inline[:h.Len], true
	case h.Len <= wire.MaxPayload:
		r.unread = l.openChunk(s, int(h.Len))
		r.unarrived = int(h.Len) - len(r.unread)
		return h, r.unread, r.err == nil
	case h.Len == batchLength:
		if r.batch = l.openChunk(s, batchBytes); r.err == nil {
			cpu.Own(&r.batch[0], len(r.batch))
			return r.peekRecord()
		}
	default:
		r.err = wire.Corrupt("frame length", uint64(h.Len))
	}
	return wire.Header{}, nil, false
}

// Consume passes the frame that Peek has shown whole.
func (l *Link) Consume() {
	r := &l.in
	if len(r.batch) > 0 {
		if r.batch = r.batch[r.record:]; len(r.batch) > 0 {
			return
		}
	}
	l.release()
}

// ReadInto copies as much of the payload as has arrived.
func (l *Link) ReadInto(dst []byte) (read int) {
	r := &l.in
	for read < len(dst) && (r.slot != nil || l.nextChunk()) {
		n := cpu.Copy(dst[read:], r.unread)
		read += n
		if n < len(r.unread) {
			r.unread = r.unread[n:]
			break
		}
		l.release()
	}
	return read
}

func (l *Link) nextChunk() bool {
	r := &l.in
	s := l.arrived()
	if s == nil {
		return false
	}
	chunk := l.openChunk(s, r.unarrived)
	if chunk == nil {
		return false
	}
	r.slot, r.unread = s, chunk
	r.unarrived -= len(chunk)
	return true
}

// openChunk returns the chunk that a slot announces. If there can be no such chunk, it fails the link.
func (l *Link) openChunk(s *slot, longest int) []byte {
	r := &l.in
	n, at := s.chunk()
	space := r.bulkAt(r.bulkRead)
	if at != inRing {
		space = l.trays[at.tray()]
		space = space[min(at.offset(), len(space)):]
	}
	if n == 0 || n > min(len(space), longest) {
		r.err = wire.Corrupt("chunk length", uint64(n))
		return nil
	}
	if at == inRing {
		r.bulkHeld = wholeLines(n)
	} else if r.tray, r.trayChunk = at, n; n <= maxOwnedChunk {
		cpu.Own(&space[0], n) // our reply will go there
	}
	return space[:n]
}

// release gives up the slot that was being read, and its chunk.
func (l *Link) release() {
	r, s := &l.in, l.in.slot
	r.slot, r.seq = nil, r.seq+seqStep
	cpu.Publish(&l.wroteLast, 0)
	if s != r.head {
		l.gainLine(s)
	} else {
		if cpu.HasChiplets() {
			// These processors fetch a line ahead for writing only if they have no copy of it.
			// A store takes the writer's copy away.
			s.ref = 0
		}
		r.slotsRead, r.rally.length = r.slotsRead+1, 0
		r.expect()
	}
	r.bulkRead, r.bulkHeld, r.rally.chunk = r.bulkRead+r.bulkHeld, 0, 0
	if r.tray != inRing && r.unarrived == 0 {
		l.traysHeld.gain(r.tray.tray())
		l.warm[r.tray.tray()] = r.tray.offset() + r.trayChunk
		r.tray, r.rally.chunk = inRing, r.trayChunk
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
