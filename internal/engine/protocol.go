package engine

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
	kindOffer                      // the sender's Ref awaits an answer; note: length, address or 0

	// Answers. Ref is the sender's, and is free afterwards.
	kindTaken  // the send is complete
	kindAccept // send Arg bytes as kindData; note: the receiver's ref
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

const (
	// eagerBudget is the most that a rank holds in unexpected messages, over all senders.
	eagerBudget = 128 << 20

	// Up to these sizes a message goes without waiting for its receive. Past them, the round trip
	// of a rendezvous is small beside the copy that an unexpected message would cost.
	ringEagerLimit   = 256 << 10
	socketEagerLimit = 256 << 10

	// railFragment is the unit in which a message is spread over several cards.
	railFragment = 64 << 10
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
	return kind == kindOffer || kind == kindAccept || kind == kindInvite
}

func hasText(kind wire.Kind) bool { return kind == kindEnded || kind == kindCalls }

// keepsOrder reports whether a frame stays behind the envelopes before it. The rest go first.
func keepsOrder(kind wire.Kind) bool {
	return kind <= kindOffer || kind == kindGoodbye || kind == kindCalls
}
