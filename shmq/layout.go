// Package shmq is the link between two ranks of one host: a lock-free queue each way in a
// mapped segment, with a Unix socket beside it as doorbell and death notice.
//
// A frame is announced in a slot of one cache line, which also carries a small payload.
// A larger payload goes through the bulk ring in chunks, each announced by a slot of its own,
// so that the reader copies one chunk out while the writer copies the next in. The bulk ring
// holds no headers, so old payload can never pass for one.
//
// A turn line is one more slot, which both sides share: whoever last read from it holds it, and may
// begin its next frame there, with as many chunks as fit in a bulk area that goes with it. A reply
// then goes into lines that its writer has just fetched, so each crosses between the cores once,
// not twice. The line changes hands when the whole frame has been read.
// There are two, so that ranks which send at the same time can swap them.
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

	// turnGap keeps a turn line from its chunk, or polling the one would fetch the other too early.
	turnGap = 256
)

// slot is written by one side, stamp last, and read by the other, stamp first.
type slot struct {
	// stamp is seq | mark. seq counts the writer's slots, in the ring and the turn lines alike,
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

// head opens the segment. Each turn line and its bulk follow, then side 0's slots and bulk ring, then side 1's.
type head [2]side

// turn is a turn line and the room for its chunks.
type turn struct {
	*slot
	bulk []byte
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

// turnBulkSize is generous only where a rank has few peers.
func turnBulkSize(bulkSize int) int {
	if bulkSize < 256<<10 {
		return bulkSize / 16
	}
	return bulkSize / 2
}

func segmentSize(bulkSize int) int {
	return headSize + 2*(turnGap+turnBulkSize(bulkSize)+slotCount(bulkSize)*lineSize+bulkSize)
}

// carve lays the head, the turns and the rings over memory of segmentSize(bulkSize) bytes.
func carve(memory []byte, bulkSize int) (h *head, turns [2]turn, rings [2]ring) {
	take := func(size int) (part []byte) {
		part, memory = memory[:size:size], memory[size:]
		return part
	}
	h = (*head)(unsafe.Pointer(&take(headSize)[0]))
	for i := range turns {
		turns[i] = turn{(*slot)(unsafe.Pointer(&take(turnGap)[0])), take(turnBulkSize(bulkSize))}
	}
	for i := range rings {
		count := slotCount(bulkSize)
		rings[i] = ring{unsafe.Slice((*slot)(unsafe.Pointer(&take(count * lineSize)[0])), count), take(bulkSize)}
	}
	return h, turns, rings
}
