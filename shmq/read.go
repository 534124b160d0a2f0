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
	bulkHeld  uint32 // the room that its chunk takes in the ring
	tray      place  // of the frame's last chunk on a tray, or inRing
	trayChunk int    // and its length
	unarrived int    // bytes of the frame in slots still to come
	err       error
}

func (r *reader) expect() { r.head, r.headMark = r.slotAt(r.slotsRead), r.lapMark(r.slotsRead) }

// arrived returns the next slot, if the peer has published it.
// The atomic loads order the stamp before the contents; partner: Put.
func (l *Link) arrived() *slot {
	if s := l.inTurn(l.linesHeld.likely); s != nil {
		return s
	}
	if atomic.LoadUint32(&l.in.head.stamp) == l.in.seq|l.in.headMark {
		return l.in.head
	}
	return l.inTurn(l.linesHeld.likely ^ 1)
}

// Take reads the next frame into dst if it is of that kind, its Arg differs from arg only in the
// bits of wild, and it has come in one piece that fits. It returns the Arg, the Ref and
// the length, or a length of -1, having read nothing.
func (l *Link) Take(kind wire.Kind, arg, wild uint64, dst []byte) (uint64, uint32, int) {
	s := l.arrived()
	if s == nil {
		return 0, 0, -1
	}
	// The kind is in the top byte, so any other makes the length huge.
	n, theirs := int(atomic.LoadUint32(&s.kindLen)^uint32(kind)<<24), s.arg
	if n > len(dst) || n > wire.MaxPayload || (theirs^arg)&^wild != 0 {
		return 0, 0, -1
	}
	switch {
	case n == 8:
		*(*[8]byte)(dst) = [8]byte(s.inline[:]) // a word needs no call
	case n == 0:
	case n <= InlineSize:
		copy(dst, s.inline[:n])
	default:
		if length, _ := s.chunk(); length != n {
			return 0, 0, -1
		}
		chunk := l.openChunk(s, n)
		if len(chunk) != n {
			return 0, 0, -1
		}
		cpu.Copy(dst, chunk)
	}
	ref := s.ref
	l.release(s)
	return theirs, ref, n
}

// Ready reports whether there is something to read.
func (l *Link) Ready() bool { return l.in.slot != nil || l.arrived() != nil }

// Peek returns the Arg of the next frame, if that has arrived. It is a hint, for a Take.
func (l *Link) Peek() (arg uint64, ok bool) {
	if s := l.arrived(); s != nil {
		return s.arg, true
	}
	return 0, false
}

// Next returns the next frame's header. Its whole payload must be read before the next call.
func (l *Link) Next() (wire.Header, bool) {
	r := &l.in
	s := l.arrived()
	if s == nil || r.err != nil {
		return wire.Header{}, false
	}
	kindLen := atomic.LoadUint32(&s.kindLen)
	h := wire.Header{Kind: wire.Kind(kindLen >> 24), Len: kindLen & (1<<24 - 1), Ref: s.ref, Arg: s.arg}
	switch {
	case h.Len == 0:
		l.release(s)
	case h.Len <= InlineSize:
		r.slot, r.unread = s, s.inline[:h.Len]
	case h.Len <= wire.MaxPayload:
		r.unarrived = int(h.Len)
	default:
		r.err = wire.Corrupt("frame length", uint64(h.Len))
		return wire.Header{}, false
	}
	return h, true
}

// Read copies as much of the payload as has arrived. dst must not reach past the payload's end.
func (l *Link) Read(dst []byte) (read int) {
	r := &l.in
	for read < len(dst) && (r.slot != nil || l.nextChunk()) {
		n := cpu.Copy(dst[read:], r.unread)
		read += n
		if n < len(r.unread) {
			r.unread = r.unread[n:]
			break
		}
		l.release(r.slot)
		r.slot = nil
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

// release gives up a slot, and its chunk, whose bytes have been consumed.
func (l *Link) release(s *slot) {
	r := &l.in
	r.seq += seqStep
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
