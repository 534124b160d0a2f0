// Package transport is the contract between the protocol and whatever carries its frames.
// It knows nothing of tags or requests. shmq and sock implement it, and so does package fake, for tests.
package transport

import (
	"errors"
	"unsafe"

	"github.com/mpiwire/mpiwire/internal/wire"
)

// Link carries frames to and from one peer, in order. No method blocks, and none runs beside another.
type Link interface {
	// Write starts a frame, and returns how much of the payload it has taken.
	// With more, it may hold the frame back to join those that follow, and Flush must come later.
	Write(h wire.Header, payload []byte, more bool) (int, Status)
	// WriteRest takes more of the payload. No frame may start before all of it is taken. Flush must follow.
	WriteRest(rest []byte) int
	// Flush reports whether all that was taken would reach the peer if this process ended now.
	Flush() bool

	// Peek shows the next frame, with as much of its payload as lies in one piece. The view lasts
	// until the next call. If it is the whole payload, Consume passes it, and otherwise ReadInto does.
	Peek() (h wire.Header, payload []byte, ok bool)
	Consume()
	// ReadInto takes what has arrived of the payload, from its start. dst must not reach past its end.
	ReadInto(dst []byte) int
	// Err says why nothing more will arrive. It counts only after Peek or ReadInto has come up short.
	// It is io.EOF if the peer has hung up.
	Err() error

	// Memory returns the way into the peer's memory, or nil.
	Memory() Memory

	CloseWrite()
	Close()
}

// Status is how far Write has got with a frame.
type Status uint8

const (
	// NoRoom means that nothing was taken. Trying again is the caller's job.
	NoRoom Status = iota
	// Started means that the frame needs WriteRest, or a Flush that reports true.
	Started
	// Sent means that the frame needs no more room. If it has been held back, the next Flush sends it.
	Sent
)

// ErrVanished is in a link's error if the peer's host has stopped answering.
var ErrVanished = errors.New("its host has stopped answering")

// Memory makes single copies between our memory and the peer's, one at a time in each direction.
// The receiver begins a copy, and the sender may join it.
type Memory interface {
	// Usable reports whether we may read the peer's memory. The peer must have sent a frame.
	Usable() bool
	// Begin starts to fill dst from the peer's address. If shared, the peer may Join with the serial.
	Begin(dst []byte, src uint64, shared bool) (serial uint16)
	// Pull advances that copy by one chunk at most.
	Pull() Outcome
	// Abandon ends that copy. It is the one method that blocks: until the peer can no longer write to dst.
	Abandon()

	// Join reports whether we may help to write src to the peer's address.
	Join(src []byte, dst uint64, serial uint16) bool
	// Help writes one chunk of that. It reports false if none was left.
	Help() bool
}

// Outcome is the state of a single copy.
type Outcome int

// The outcomes. Before Done or Failed, the sender may still write into the receiver's buffer.
const (
	Copying Outcome = iota // a chunk was moved
	Waiting                // for chunks that the sender has claimed
	Done
	Failed // the buffer holds nothing of use
)

// Address is where a peer finds buf, which must be on the heap and stay referenced.
func Address(buf []byte) uint64 { return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(buf)))) }

// Overlap reports whether two buffers have a byte in common.
func Overlap(a, b []byte) bool {
	return len(a) > 0 && len(b) > 0 && Address(a) < Address(b)+uint64(len(b)) && Address(b) < Address(a)+uint64(len(a))
}
