package shmq

import (
	"encoding/binary"

	"github.com/mpiwire/mpiwire/internal/cpu"
	"github.com/mpiwire/mpiwire/internal/transport"
	"github.com/mpiwire/mpiwire/internal/wire"
)

const (
	// A chunk is a quarter of its payload, within these bounds: smaller ones cost more in slots
	// than they gain in overlap.
	minChunk = 16 << 10
	maxChunk = 32 << 10

	// How far ahead the writer fetches lines, so that its stores do not wait for the reader's cache.
	slotsAhead = 8
	bulkAhead  = 1 << 10

	// Below streamMin, the fence after writing around the caches costs more than that saves.
	streamMin = 2 << 10
)

// Positions count from the start of the link, and wrap.
// slotsFreed <= slotsWritten <= slotsFreed+len(slots), and likewise for the bulk ring.
type writer struct {
	ring
	seq                       uint32 // counts in steps of seqStep
	slotsWritten, bulkWritten uint32
	slotsFreed, bulkFreed     uint32 // the peer's position when last we looked
	bulkOwned                 uint32 // how far the bulk ring has been fetched
	distance                  distance
	chunkNote                 [8]byte
	announcing                bool // Write is being given that note
	batcher
	// Of the frame being written in chunks:
	chunkSize   int
	bufferRoom  []byte // what is left of its reply buffer, if it has one
	bufferPlace place  // where that starts
}

// Write starts a frame. With more, a small one waits in a batch (batch.go).
// This function itself only fills a slot. For a chunk, announceChunk calls it again with the chunk's place as payload.
func (l *Link) Write(h wire.Header, payload []byte, more bool) (int, transport.Status) {
	if (more || len(payload) > InlineSize || len(l.out.batch) > 0) && !l.out.announcing {
		return l.writeIndirectly(h, payload, more)
	}
	w := &l.out
	var s *slot
	stamp := w.seq | l.myMark
	if l.mayReply() {
		s = l.lines[l.linesHeld.spend()]
	} else {
		if w.slotsWritten-w.slotsFreed >= uint32(len(w.slots)) && l.slotRoom() <= 0 {
			return 0, transport.NoRoom
		}
		s, stamp = w.slotAt(w.slotsWritten), w.seq|w.lapMark(w.slotsWritten)
		if w.slotsWritten++; w.slotsWritten%4 == 0 {
			cpu.Own(w.slotAt(w.slotsWritten+slotsAhead).bytes(), 4*lineSize)
		}
	}
	w.seq += seqStep
	cpu.Publish(&l.wroteLast, 1)
	s.kindLen, s.arg, s.ref = uint32(h.Kind)<<24|h.Len, h.Arg, h.Ref
	copyPayload(s.inline[:], payload)
	cpu.Publish(&s.stamp, stamp) // orders the slot and its chunk before the stamp; partner: arrived
	if !more {
		l.wakePeer()
	}
	return len(payload), transport.Sent
}

func (l *Link) writeIndirectly(h wire.Header, payload []byte, more bool) (int, transport.Status) {
	n := len(payload)
	if more && n <= maxBatched && l.addToBatch(h, payload) {
		return n, transport.Sent
	}
	if len(l.out.batch) > 0 {
		l.publishBatch()
	}
	if n <= InlineSize {
		return l.Write(h, payload, false)
	}
	if n = l.startChunks(h, payload); n == 0 {
		return 0, transport.NoRoom
	}
	if more {
		l.nudgePeer()
	} else {
		l.wakePeer()
	}
	if n < len(payload) {
		return n, transport.Started
	}
	return n, transport.Sent
}

func (w *writer) chunkSizeFor(payload []byte) int {
	return min(max(int(wholeLines(len(payload)/4)), minChunk), maxChunk, len(w.bulk)/4)
}

// startChunks returns how much of a long payload there was room for.
func (l *Link) startChunks(h wire.Header, payload []byte) int {
	w := &l.out
	w.chunkSize = w.chunkSizeFor(payload)
	if w.bufferRoom = nil; l.buffersHeld.bits != 0 && l.hasSlot() {
		w.bufferRoom, w.bufferPlace = l.spendBuffer()
	}
	return l.writeChunks(h, payload)
}

// WriteRest writes as much as fits of what Write left over.
func (l *Link) WriteRest(rest []byte) int { return l.writeChunks(wire.Header{}, rest) }

// writeChunks announces each chunk with its length. The reader looks at the first one's header only.
func (l *Link) writeChunks(h wire.Header, payload []byte) (written int) {
	w := &l.out
	start := w.bulkWritten
	for written < len(payload) {
		n, at := l.fillChunk(payload[written:])
		if n == 0 {
			return written
		}
		written += n
		l.announceChunk(h, n, at)
	}
	if w.bulkWritten != start && (!w.distance.far || len(payload) < streamMin) {
		w.fetchAhead()
	}
	return written
}

func (l *Link) announceChunk(h wire.Header, length int, at place) {
	binary.NativeEndian.PutUint64(l.out.chunkNote[:], uint64(at)<<32|uint64(length))
	l.out.announcing = true
	l.Write(h, l.out.chunkNote[:], true)
	l.out.announcing = false
}

// fetchAhead asks for the lines of the bulk ring that will be written next.
func (w *writer) fetchAhead() {
	owned := max(int(int32(w.bulkOwned-w.bulkWritten)), 0)
	if owned < bulkAhead/2 {
		next := w.bulkAt(w.bulkWritten + uint32(owned))
		if n := min(min(w.bulkRoom(), bulkAhead)-owned, len(next)); n > 0 {
			cpu.Own(&next[0], n)
			w.bulkOwned = w.bulkWritten + uint32(owned+n)
		}
	}
}

// fillChunk copies the front of payload to where the next slot's chunk lies, and says how much and where.
func (l *Link) fillChunk(payload []byte) (int, place) {
	w := &l.out
	payload = payload[:min(len(payload), w.chunkSize)]
	if len(w.bufferRoom) > 0 && l.hasSlot() {
		n, at := cpu.Copy(w.bufferRoom, payload), w.bufferPlace
		w.bufferRoom, w.bufferPlace = w.bufferRoom[n:], at+place(n)
		return n, at
	}
	space := w.bulkAt(w.bulkWritten)
	n := min(len(payload), len(space))
	if !l.hasRoom(1, n) {
		return 0, inRing
	}
	w.fillRing(payload[:n])
	return n, inRing
}

// fillRing copies a chunk for which the bulk ring has room.
func (w *writer) fillRing(chunk []byte) {
	if space := w.bulkAt(w.bulkWritten); w.distance.far && len(chunk) >= streamMin {
		cpu.Stream(space, chunk)
	} else {
		cpu.Copy(space, chunk)
	}
	w.bulkWritten += wholeLines(len(chunk))
}

func (l *Link) hasSlot() bool { return l.mayReply() || l.hasRoom(1, 0) }

func (l *Link) hasRoom(slots, bytes int) bool {
	w := &l.out
	if len(w.slots)-int(w.slotsWritten-w.slotsFreed) >= slots && w.bulkRoom() >= bytes {
		return true
	}
	if w.distance.measured {
		w.distance.sample(&l.theirs.beacon)
	}
	return l.slotRoom() >= slots && w.bulkRoom() >= bytes
}

// slotRoom fetches the peer's position, and returns the free slots. Like bulkRoom, that is
// negative if the peer has published nonsense.
func (l *Link) slotRoom() int {
	w := &l.out
	// These loads order the peer's reads before our overwriting; partner: publishPosition.
	w.slotsFreed, w.bulkFreed = l.theirs.slotsRead.Load(), l.theirs.bulkRead.Load()
	return len(w.slots) - int(w.slotsWritten-w.slotsFreed)
}

func (w *writer) bulkRoom() int {
	return (len(w.bulk) - int(w.bulkWritten-w.bulkFreed)) &^ (lineSize - 1)
}
