package shmq

import (
	"sync/atomic"

	"github.com/mpiwire/mpiwire/internal/wire"
)

// The peer can write anything into the segment at any time, so the reader loads each
// length once, and checks it before use.
type reader struct {
	ring
	seq                 uint32
	slotsRead, bulkRead uint32
	slotsTold, bulkTold uint32 // the position last published

	slot      *slot  // the slot being read, until its bytes are consumed
	unread    []byte // of that slot or its chunk
	bulkHeld  uint32 // the room that its chunk takes
	unarrived int    // bytes of the frame in slots still to come
	err       error
}

// arrived returns the next slot, if the peer has published it.
// The atomic loads order the stamp before the contents; partner: publish.
func (l *Link) arrived() *slot {
	r := &l.in
	if atomic.LoadUint32(&l.turn.stamp) == r.seq<<2|l.theirMark {
		return l.turn
	}
	if s := r.slotAt(r.slotsRead); atomic.LoadUint32(&s.stamp) == r.seq<<2|r.lapMark(r.slotsRead) {
		return s
	}
	return nil
}

// Ready reports whether there is something to read.
func (l *Link) Ready() bool { return l.in.slot != nil || l.arrived() != nil }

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
	case h.Len <= inlineSize:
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
	for read < len(dst) && (r.slot != nil || l.openChunk()) {
		n := copy(dst[read:], r.unread)
		read += n
		if n < len(r.unread) {
			r.unread = r.unread[n:]
			break
		}
		l.release(r.slot)
	}
	return read
}

func (l *Link) openChunk() bool {
	r := &l.in
	s := l.arrived()
	if s == nil {
		return false
	}
	n, space := int(atomic.LoadUint32(&s.chunk)), r.bulkAt(r.bulkRead)
	if n == 0 || n > r.unarrived || n > len(space) {
		r.err = wire.Corrupt("chunk length", uint64(n))
		return false
	}
	r.slot, r.unread, r.bulkHeld = s, space[:n], wholeLines(n)
	r.unarrived -= n
	return true
}

// release gives up a slot, and its chunk, whose bytes have been consumed.
func (l *Link) release(s *slot) {
	r := &l.in
	r.seq++
	if s == l.turn {
		l.haveTurn = true
	} else {
		r.slotsRead++
	}
	r.bulkRead += r.bulkHeld
	r.slot, r.bulkHeld = nil, 0
	// A writer is refused only when a ring is over three quarters full, so telling it of every
	// quarter is enough, and keeps that cache line still.
	if r.slotsRead-r.slotsTold >= uint32(len(r.slots)/4) || r.bulkRead-r.bulkTold >= uint32(len(r.bulk)/4) {
		l.publishPosition()
	}
}

func (l *Link) publishPosition() {
	r := &l.in
	r.slotsTold, r.bulkTold = r.slotsRead, r.bulkRead
	// These order our reads before the peer's overwriting (partner: freeSlot), and
	// themselves before the load of the flag (partner: Arm).
	l.mine.slotsRead.Store(r.slotsRead)
	l.mine.bulkRead.Store(r.bulkRead)
	if l.haveTurn {
		// A one-way stream would otherwise leave a spent stamp here until seq came round to it.
		atomic.StoreUint32(&l.turn.stamp, 0)
	}
	if l.theirs.asleep.Load() == wantsFramesOrRoom {
		l.ringDoorbell()
	}
}
