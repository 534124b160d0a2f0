package match

import (
	"iter"
	"math/bits"
)

// Entry is embedded in what is queued, so that queueing allocates nothing.
type Entry[T any] struct {
	Key   Key
	Owner *T

	prev, next *Entry[T]
	seq        uint64          // rises along the queue; 0 outside it
	views      uint8           // bit w: indexed under Key.Widen(w)
	chains     [wilds]chain[T] // by view, the ring of entries with an equal key
}

type chain[T any] struct{ prev, next *Entry[T] }

// Queued reports whether the entry is in a queue.
func (e *Entry[T]) Queued() bool { return e.seq != 0 }

// In each view, the indexed entries are a prefix of the queue.
type queue[T any] struct {
	head, tail *Entry[T]
	lastSeq    uint64
	wildsSeen  uint8 // bit w: an entry whose Key.Wild is w may be indexed
	table      table[T]
}

// Empty reports whether the queue holds nothing.
func (q *queue[T]) Empty() bool { return q.head == nil }

// Push appends an entry.
func (q *queue[T]) Push(e *Entry[T]) {
	q.lastSeq++
	e.seq, e.prev = q.lastSeq, q.tail
	if q.tail == nil {
		q.head = e
	} else {
		q.tail.next = e
	}
	q.tail = e
}

// Remove takes a queued entry out.
func (q *queue[T]) Remove(e *Entry[T]) {
	if e.prev == nil {
		q.head = e.next
	} else {
		e.prev.next = e.next
	}
	if e.next == nil {
		q.tail = e.prev
	} else {
		e.next.prev = e.prev
	}
	e.prev, e.next, e.seq = nil, nil, 0
	for ; e.views != 0; e.views &= e.views - 1 {
		q.table.remove(e, Wild(bits.TrailingZeros8(e.views)))
	}
}

// All yields the owners in order. The loop may remove the one it is given.
func (q *queue[T]) All() iter.Seq[*T] {
	return func(yield func(*T) bool) {
		for e := q.head; e != nil; {
			next := e.next
			if !yield(e.Owner) {
				return
			}
			e = next
		}
	}
}

// index extends one view to the whole queue.
func (q *queue[T]) index(view Wild) {
	if q.table.used == 0 {
		q.wildsSeen = 0
	}
	var first *Entry[T]
	for e := q.tail; e != nil && e.views&(1<<view) == 0; e = e.prev {
		first = e
	}
	for e := first; e != nil; e = e.next {
		e.views |= 1 << view
		q.wildsSeen |= 1 << e.Key.Wild
		q.table.add(e, view)
	}
}
