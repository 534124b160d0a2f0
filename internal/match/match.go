// Package match pairs messages with receives in the order that MPI demands.
//
// A queue is a list in order of arrival. Its first few entries are compared directly.
// Only a search that gets past them builds the hash index, and an entry is indexed once.
package match

// TagBits is the width of the tag in a label. The context takes the bits above it.
const TagBits = 31

// MaxTag is the largest tag.
const MaxTag = 1<<TagBits - 1

// shortScan is how many entries cost less to compare than to hash.
const shortScan = 8

// Wild says which fields of a Key match anything.
type Wild uint32

// The wildcards. They combine.
const (
	AnySource Wild = 1 << iota
	AnyTag
	wilds = 4
)

// Key names a message or, with wildcards, the messages that fit a receive.
// A field that Wild covers is zero.
type Key struct {
	Label  uint64 // context<<TagBits | tag
	Source int32
	Wild   Wild
}

// Widen returns k with the fields in w made wildcards.
func (k Key) Widen(w Wild) Key {
	if w&AnySource != 0 {
		k.Source = 0
	}
	if w&AnyTag != 0 {
		k.Label &^= MaxTag
	}
	k.Wild |= w
	return k
}

// Fits reports whether a message's key fits the pattern k.
func (k Key) Fits(message Key) bool {
	return k.Label^message.Label <= uint64(k.Wild/AnyTag)*MaxTag && (k.Source == message.Source || k.Wild&AnySource != 0)
}

// Context returns the context part of the label.
func (k Key) Context() uint64 { return k.Label >> TagBits }

// Tag returns the tag part of the label.
func (k Key) Tag() int { return int(k.Label & MaxTag) }

// Receives holds patterns, and is searched with a message's key.
type Receives[T any] struct{ queue[T] }

// Find returns the earliest receive that the message fits, or nil.
func (q *Receives[T]) Find(message Key) *Entry[T] {
	e := q.head
	for range q.scanLength(0) {
		if e == nil || e.Key.Fits(message) {
			return e
		}
		e = e.next
	}
	if q.tail.views == 0 {
		q.index(0)
	}
	if q.wildsSeen == 1 {
		return *q.tables[0].find(message, 0)
	}
	var earliest *Entry[T]
	for w := range Wild(wilds) {
		if q.wildsSeen&(1<<w) == 0 {
			continue
		}
		if e := *q.tables[0].find(message.Widen(w), 0); e != nil && (earliest == nil || e.seq < earliest.seq) {
			earliest = e
		}
	}
	return earliest
}

// Messages holds messages' keys, and is searched with a pattern.
type Messages[T any] struct{ queue[T] }

// Find returns the earliest message that fits the pattern, or nil.
func (q *Messages[T]) Find(pattern Key) *Entry[T] {
	e := q.head
	for range q.scanLength(pattern.Wild) {
		if e == nil || pattern.Fits(e.Key) {
			return e
		}
		e = e.next
	}
	q.index(pattern.Wild)
	return *q.tables[pattern.Wild].find(pattern, pattern.Wild)
}
