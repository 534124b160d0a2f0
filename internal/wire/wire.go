// Package wire holds what both ends of a link must agree on, whatever carries it.
package wire

import (
	"errors"
	"fmt"
)

// Version covers the handshake, the frames, the segment layout and encoded values.
// Ranks of different versions refuse each other.
const Version = 5

// MaxPayload bounds a frame, so that no frame holds a link for long.
const MaxPayload = 1 << 20

// Kind says what a frame means. Links pass it on without looking at it.
type Kind uint8

// Header precedes each payload. It has four fields so that Go keeps it in registers.
type Header struct {
	Kind Kind
	Len  uint32 // of the payload; Len <= MaxPayload
	Ref  uint32
	Arg  uint64
}

// ErrCorrupt marks bytes that no rank of this version would have written.
var ErrCorrupt = errors.New("corrupt data on the link")

// Corrupt returns an ErrCorrupt that says what was wrong.
func Corrupt(what string, value uint64) error {
	return fmt.Errorf("%w: %s %d", ErrCorrupt, what, value)
}

// PeerError reports that another rank died, left or cannot be reached.
type PeerError struct {
	Rank int
	Err  error
}

func (e *PeerError) Error() string { return fmt.Sprintf("peer rank %d: %v", e.Rank, e.Err) }

func (e *PeerError) Unwrap() error { return e.Err }
