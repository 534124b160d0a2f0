package proto

import (
	"encoding/binary"

	"github.com/mpiwire/mpiwire/internal/wire"
)

// The frames. A ref is an index into the refs that the named side keeps for this peer.
// Some frames have a note for payload, which is two little-endian uint64, and some a text in JSON.
const (
	// Envelopes, in the order sent. Arg is the label.
	kindEager wire.Kind = iota + 1 // the payload is the message
	kindSync                       // the same, and the sender's Ref awaits an answer
	kindRTS                        // ready to send: the sender's Ref awaits an answer; note: length, address or 0

	// Answers. Ref is the sender's, and is free afterwards.
	kindTaken  // the send is complete
	kindCTS    // clear to send: send Arg bytes as kindData; note: the receiver's ref
	kindRefuse // nobody will match it; Arg is a refusal

	kindData    // the payload belongs at offset Arg of the receiver's Ref
	kindInvite  // help to copy Arg bytes of the sender's Ref; note: address, offset<<16 | serial
	kindHelped  // the sender has no more chunks to write; it only wakes the receiver
	kindCredit  // Arg bytes of credit come back
	kindGoodbye // no envelope follows; Arg is 1 + the first rank that it knew to be dead, or 0

	kindEnded // text: an Ending

	// Between ranks that may disagree on their collectives. Arg is the context.
	kindAsk   // which calls have you made?
	kindCalls // text: a callReport
)

// Why an envelope was refused.
const (
	refusedFinalized = iota
	refusedContext   // a kindEnded has gone before
	refusedFreed
)

type note [16]byte

func makeNote(first, second uint64) (n note) {
	binary.LittleEndian.PutUint64(n[:], first)
	binary.LittleEndian.PutUint64(n[8:], second)
	return n
}

func (n *note) values() (first, second uint64) {
	return binary.LittleEndian.Uint64(n[:]), binary.LittleEndian.Uint64(n[8:])
}

func hasNote(kind wire.Kind) bool {
	return kind == kindRTS || kind == kindCTS || kind == kindInvite
}

func isEager(kind wire.Kind) bool { return kind == kindEager || kind == kindSync }

func hasText(kind wire.Kind) bool { return kind == kindEnded || kind == kindCalls }

// keepsOrder reports whether a frame stays behind the envelopes before it. The rest go first.
func keepsOrder(kind wire.Kind) bool {
	return kind <= kindRTS || kind == kindGoodbye || kind == kindCalls
}
