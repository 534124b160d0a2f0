package shmq

import (
	"github.com/mpiwire/mpiwire/internal/cpu"
	"github.com/mpiwire/mpiwire/internal/wire"
)

var (
	// A chunk is a quarter of its payload, within these bounds: smaller ones cost more in slots
	// than they gain in overlap.
	minChunk = 4 << 10
	maxChunk = 32 << 10

	// How far ahead the writer fetches lines, so that its stores do not wait for the reader's cache.
	slotsAhead uint32 = 6
	bulkAhead         = 1 << 10
)

// Positions count from the start of the link, and wrap.
// slotsFreed <= slotsWritten <= slotsFreed+len(slots), and likewise for the bulk ring.
type writer struct {
	ring
	seq                       uint32
	slotsWritten, bulkWritten uint32
	slotsFreed, bulkFreed     uint32 // the peer's position when last we looked
	chunkSize                 int    // for the frame being written
}

// Write starts a frame and returns how much of the payload went with it; WriteRest takes the
// remainder. If there is no room to start, ok is false and nothing was written.
func (l *Link) Write(h wire.Header, payload []byte) (n int, ok bool) {
	s := l.freeSlot()
	if s == nil {
		return 0, false
	}
	if len(payload) <= inlineSize {
		n = copy(s.inline[:], payload)
	} else {
		l.out.chunkSize = min(max(int(wholeLines(len(payload)/4)), minChunk), maxChunk)
		if n = l.writeChunk(payload); n == 0 {
			return 0, false
		}
	}
	s.kindLen, s.arg, s.ref, s.chunk = uint32(h.Kind)<<24|h.Len, h.Arg, h.Ref, uint32(n)
	l.publish(s)
	if len(payload) > inlineSize {
		n += l.WriteRest(payload[n:])
	}
	return n, true
}

// WriteRest writes as much as fits of what Write left over.
func (l *Link) WriteRest(rest []byte) (written int) {
	for written < len(rest) {
		s := l.freeSlot()
		if s == nil {
			return written
		}
		n := l.writeChunk(rest[written:])
		if n == 0 {
			return written
		}
		s.chunk = uint32(n)
		l.publish(s)
		written += n
	}
	w := &l.out
	next := w.bulkAt(w.bulkWritten)
	if n := min(w.bulkRoom(), len(next), bulkAhead); n > 0 {
		cpu.Own(&next[0], n)
	}
	return written
}

func (l *Link) freeSlot() *slot {
	if l.haveTurn {
		return l.turn
	}
	w := &l.out
	if w.slotsWritten-w.slotsFreed >= uint32(len(w.slots)) {
		// Orders the peer's reads before our overwriting; partner: publishPosition.
		w.slotsFreed = l.theirs.slotsRead.Load()
		if w.slotsWritten-w.slotsFreed >= uint32(len(w.slots)) {
			return nil
		}
	}
	return w.slotAt(w.slotsWritten)
}

// bulkRoom is negative if the peer has published nonsense.
func (w *writer) bulkRoom() int {
	return (len(w.bulk) - int(w.bulkWritten-w.bulkFreed)) &^ (lineSize - 1)
}

// writeChunk copies the front of payload into the bulk ring, and returns how much.
func (l *Link) writeChunk(payload []byte) int {
	w := &l.out
	space := w.bulkAt(w.bulkWritten)
	n := min(len(payload), w.chunkSize, len(space), len(w.bulk)/4)
	if w.bulkRoom() < n {
		w.bulkFreed = l.theirs.bulkRead.Load() // as in freeSlot
		if w.bulkRoom() < n {
			return 0
		}
	}
	copy(space[:n], payload)
	w.bulkWritten += wholeLines(n)
	return n
}

// publish hands a filled slot to the reader.
// Publish orders the slot and its chunk before the stamp; partner: the loads in arrived.
func (l *Link) publish(s *slot) {
	w := &l.out
	seq := w.seq << 2
	w.seq++
	if l.haveTurn {
		cpu.Publish(&s.stamp, seq|l.myMark)
		l.haveTurn = false
		return
	}
	cpu.Publish(&s.stamp, seq|w.lapMark(w.slotsWritten))
	w.slotsWritten++
	cpu.Own(w.slotAt(w.slotsWritten+slotsAhead).bytes(), lineSize)
}
