package shmq

import (
	"encoding/binary"

	"github.com/mpiwire/mpiwire/internal/wire"
)

// A locked instruction waits for every earlier store, so a writer that takes a lock for each slot
// waits for each cache line in turn. A burst of small frames is therefore packed in private memory,
// and goes into the bulk ring as one chunk. Its room is set aside first, so publishing cannot fail.
//
// A record is kind<<24 | length, ref and arg, and then the payload, padded to whole words.
const (
	recordHeader = 16
	// batchLength, in place of a frame's length, marks a slot that announces a batch.
	batchLength = 1<<24 - 1

	maxBatched = 1 << 10
	// A batch is published when it reaches either, so that the reader works beside the writer.
	batchBytes, batchFrames = 4 << 10, 16
)

type batcher struct {
	batch     []byte // len(batch) <= batchRoom
	batchRoom int    // set aside in the bulk ring; 0 while the batch is empty
	batched   int    // frames
}

func recordSize(payload int) int { return recordHeader + (payload+7)&^7 }

// addToBatch reports false if the ring has no room in one piece.
func (l *Link) addToBatch(h wire.Header, payload []byte) bool {
	w, size := &l.out, recordSize(len(payload))
	if len(w.batch)+size > w.batchRoom && !l.startBatch(size) {
		return false
	}
	at := len(w.batch)
	w.batch = w.batch[:at+size]
	record := w.batch[at:]
	binary.NativeEndian.PutUint64(record[8:], h.Arg)
	binary.NativeEndian.PutUint64(record, uint64(h.Ref)<<32|uint64(h.Kind)<<24|uint64(h.Len))
	copyPayload(record[recordHeader:], payload)
	if w.batched++; w.batched == batchFrames {
		l.publishBatch()
	}
	return true
}

func (l *Link) startBatch(first int) bool {
	w := &l.out
	if len(w.batch) > 0 {
		l.publishBatch()
	} else if w.batch == nil {
		w.batch = make([]byte, 0, batchBytes)
	}
	room := min(batchBytes, len(w.bulkAt(w.bulkWritten)))
	if room < first || !l.hasRoom(1, room) {
		return false
	}
	w.batchRoom = room
	return true
}

func (l *Link) publishBatch() {
	w := &l.out
	w.fillRing(w.batch)
	l.announceChunk(wire.Header{Len: batchLength}, len(w.batch), inRing)
	w.fetchAhead()
	w.batch, w.batchRoom, w.batched = w.batch[:0], 0, 0
	l.nudgePeer()
}

// peekRecord shows the first record of what is left of a batch.
func (r *reader) peekRecord() (wire.Header, []byte, bool) {
	if len(r.batch) >= recordHeader {
		word := binary.NativeEndian.Uint64(r.batch)
		h := wire.Header{Kind: wire.Kind(word >> 24), Len: uint32(word) & (1<<24 - 1), Ref: uint32(word >> 32), Arg: binary.NativeEndian.Uint64(r.batch[8:])}
		if r.record = recordSize(int(h.Len)); r.record <= len(r.batch) {
			return h, r.batch[recordHeader:][:h.Len], true
		}
	}
	r.err = wire.Corrupt("batch that ends within a frame, of length", uint64(len(r.batch)))
	return wire.Header{}, nil, false
}

// copyPayload is copy, with no call for a single word.
func copyPayload(dst, src []byte) {
	if len(src) == 8 {
		*(*[8]byte)(dst) = [8]byte(src)
	} else {
		copy(dst, src)
	}
}
