// Package shmq is the link between two ranks of one host: a lock-free queue each way in a
// mapped segment, with a Unix socket beside it as doorbell and death notice.
//
// A frame is announced in a slot of one cache line, which also carries a small payload.
// A larger payload goes through the bulk ring in chunks, each announced by a slot of its own,
// so that the reader copies one chunk out while the writer copies the next in. The bulk ring
// holds no headers, so old payload can never pass for one.
//
// A reply line is one more slot, and a reply buffer one more stretch of bulk, that both sides share: whoever
// last read from it holds it, and may write there next. A reply then goes into lines that its writer
// has just fetched, so each crosses between the cores once, not twice. There are two of each, so that
// ranks which send at the same time can swap them. A reply buffer changes hands at the end of its frame.
//
// This package is a part of the runtime. Programs import device.
package shmq

import (
	"math/bits"
	"sync/atomic"
	"unsafe"
)

const (
	lineSize = 64
	// InlineSize is the largest payload that travels in its slot.
	InlineSize = 44
	seqStep    = 4
	headSize   = 4096

	// ringBudget is what a rank spends on the bulk rings that it writes, over all local peers.
	ringBudget = 4 << 20
	minBulk    = 16 << 10
	maxBulk    = 2 << 20 // a line has then left the reader's own cache before it is written again

	// replyGap keeps a reply line from a reply buffer, or polling the one would fetch the other too early.
	replyGap = 256
)

// slot is written by one side, stamp last, and read by the other, stamp first.
// The reader may then clear ref, before it gives the slot back.
type slot struct {
	// stamp is seq | mark. seq counts the writer's slots, in the ring and the reply lines alike,
	// and so orders the two. mark is 1 or 2: in the ring it alternates by lap, and in the turn
	// line it names the writer. So a stale slot is never taken for a new one when seq wraps.
	stamp   uint32
	kindLen uint32 // kind<<24 | payload length
	arg     uint64
	inline  [InlineSize]byte // the payload or, for a longer one, a chunk's length and place
	ref     uint32
}

// Values of side.asleep.
const (
	awake = iota
	wantsFrames
	wantsFramesOrRoom
)

// side is one rank's part of the head. Groups lie two lines apart, as processors fetch pairs.
type side struct {
	// How much of the peer's rings this side has finished reading. Written by this side after
	// the reads; read by the peer before it reuses the space.
	slotsRead, bulkRead atomic.Uint32
	_                   [2*lineSize - 8]byte

	// Set by this side before it sleeps; cleared by it on waking, or by the peer as it rings.
	asleep atomic.Uint32
	_      [2*lineSize - 4]byte

	// The single copy that this side is receiving; see copy.go. Both sides write both.
	claims, helped atomic.Uint64
	_              [2*lineSize - 16]byte

	// Written by this side before its first frame; read by the peer after that frame.
	nonce, nonceAddress atomic.Uint64
	// Set by this side before it gives up its send buffers; read by the peer after a single copy.
	revoked atomic.Uint32
	_       [8*lineSize - 20]byte

	// Changed by this side with its position; timed by the peer, in distance.go. It lies far from
	// all else, or the processor would have fetched it already.
	beacon atomic.Uint32
	_      [16*lineSize - 4]byte
}

// head opens the segment. A reply line and a reply buffer follow, twice, then side 0's slots and bulk ring, then side 1's.
type head [2]side

// replyParts are those that change hands.
type replyParts struct {
	lines   [2]*slot
	buffers [2][]byte
}

// place is where a chunk lies: inRing, or inBuffer | buffer<<bufferShift | offset.
type place uint32

const (
	inRing      place = 0
	inBuffer    place = 1 << 31
	bufferShift       = 30
)

func (p place) buffer() uint32 { return uint32(p) >> bufferShift & 1 }

func (p place) offset() int { return int(p & (1<<bufferShift - 1)) }

// ring is one direction of a segment.
type ring struct {
	slots []slot // a power of two
	bulk  []byte // a power of two
}

// lapMark is the mark of the slot written at a position.
func (r *ring) lapMark(position uint32) uint32 {
	if position&uint32(len(r.slots)) == 0 {
		return 1
	}
	return 2
}

func (r *ring) slotAt(position uint32) *slot { return &r.slots[position&uint32(len(r.slots)-1)] }

func (r *ring) bulkAt(position uint32) []byte { return r.bulk[position&uint32(len(r.bulk)-1):] }

func (s *slot) bytes() *byte { return (*byte)(unsafe.Pointer(s)) }

func (s *slot) chunk() (length int, at place) {
	note := atomic.LoadUint64((*uint64)(unsafe.Pointer(&s.inline)))
	return int(uint32(note)), place(note >> 32)
}

func wholeLines(n int) uint32 { return uint32(n+lineSize-1) &^ (lineSize - 1) }

// BulkSizeFor returns the size of each bulk ring among that many ranks.
func BulkSizeFor(localRanks int) int {
	share := max(ringBudget/max(localRanks-1, 1), minBulk)
	return min(1<<(bits.Len(uint(share))-1), maxBulk)
}

func slotCount(bulkSize int) int { return min(bulkSize/256, 512) }

// replyBufferSize is generous only where a rank has few peers.
func replyBufferSize(bulkSize int) int {
	if bulkSize < 256<<10 {
		return bulkSize / 16
	}
	return bulkSize / 2
}

func segmentSize(bulkSize int) int {
	return headSize + 2*(replyGap+replyBufferSize(bulkSize)+slotCount(bulkSize)*lineSize+bulkSize)
}

// carve lays the head, the reply parts and the rings over memory of segmentSize(bulkSize) bytes.
func carve(memory []byte, bulkSize int) (h *head, t replyParts, rings [2]ring) {
	take := func(size int) (part []byte) {
		part, memory = memory[:size:size], memory[size:]
		return part
	}
	h = (*head)(unsafe.Pointer(&take(headSize)[0]))
	for i := range t.lines {
		t.lines[i], t.buffers[i] = (*slot)(unsafe.Pointer(&take(replyGap)[0])), take(replyBufferSize(bulkSize))
	}
	for i := range rings {
		count := slotCount(bulkSize)
		rings[i] = ring{unsafe.Slice((*slot)(unsafe.Pointer(&take(count * lineSize)[0])), count), take(bulkSize)}
	}
	return h, t, rings
}
