// Package shmq is the link between two ranks of one host: a lock-free queue each way in a
// mapped segment, with a Unix socket beside it as doorbell and death notice.
//
// A frame is announced in a slot of one cache line, which also carries a small payload.
// A larger payload goes through the bulk ring in chunks, each announced by a slot of its own,
// so that the reader copies one chunk out while the writer copies the next in. The bulk ring
// holds no headers, so old payload can never pass for one.
//
// The turn line is one more slot, which both sides share: whoever last read from it may write
// the next slot there, and its chunk in a bulk area that goes with it. A reply then goes into
// lines that its writer has just fetched, so each crosses between the cores once, not twice.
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
)

// slot is written by one side, stamp last, and read by the other, stamp first.
type slot struct {
	// stamp is seq | mark. seq counts the writer's slots, in the ring and the turn line alike,
	// and so orders the two. mark is 1 or 2: in the ring it alternates by lap, and in the turn
	// line it names the writer. So a stale slot is never taken for a new one when seq wraps.
	stamp   uint32
	kindLen uint32 // kind<<24 | payload length
	arg     uint64
	inline  [InlineSize]byte // the payload or, for a longer one, the length of a chunk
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

// head opens the segment. The turn line's bulk follows, then side 0's slots and bulk ring, then side 1's.
type head struct {
	turn  slot
	_     [lineSize]byte
	sides [2]side
}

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

func (s *slot) chunk() int { return int(atomic.LoadUint32((*uint32)(unsafe.Pointer(&s.inline)))) }

func wholeLines(n int) uint32 { return uint32(n+lineSize-1) &^ (lineSize - 1) }

func bulkSizeFor(localRanks int) int {
	share := max(ringBudget/max(localRanks-1, 1), minBulk)
	return min(1<<(bits.Len(uint(share))-1), maxBulk)
}

func slotCount(bulkSize int) int { return min(bulkSize/256, 512) }

func turnBulkSize(bulkSize int) int { return bulkSize / turnStream }

func segmentSize(bulkSize int) int {
	return headSize + turnBulkSize(bulkSize) + 2*(slotCount(bulkSize)*lineSize+bulkSize)
}

// carve lays the head, the turn line's bulk and the two rings over memory of segmentSize(bulkSize) bytes.
func carve(memory []byte, bulkSize int) (h *head, turnBulk []byte, rings [2]ring) {
	turnBulk = memory[headSize:][:turnBulkSize(bulkSize)]
	rest, count := memory[headSize+len(turnBulk):], slotCount(bulkSize)
	for i := range rings {
		rings[i].slots = unsafe.Slice((*slot)(unsafe.Pointer(&rest[0])), count)
		rest = rest[count*lineSize:]
		rings[i].bulk, rest = rest[:bulkSize:bulkSize], rest[bulkSize:]
	}
	return (*head)(unsafe.Pointer(&memory[0])), turnBulk, rings
}

var maxBulk = 512 << 10
