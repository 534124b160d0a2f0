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
	seq        uint64 // rises along the queue; 0 outside it
	views      uint8  // bit w: indexed under Key.Widen(w)
	exact      chain[T]
	widened    *[wilds - 1]chain[T]
}

// Queued reports whether the entry is in a queue.
func (e *Entry[T]) Queued() bool { return e.seq != 0 }

// In each view, the indexed entries are a prefix of the queue.
type queue[T any] struct {
	head, tail *Entry[T]
	lastSeq    uint64
	wildsSeen  uint8           // bit w: an entry whose Key.Wild is w may be indexed
	tables     [wilds]table[T] // by view
}

// Empty reports whether the queue holds nothing.
func (q *queue[T]) Empty() bool { return q.head == nil }

// Head returns the earliest entry, or nil.
func (q *queue[T]) Head() *Entry[T] { return q.head }

// Push appends an entry.
func (q *queue[T]) Push(e *Entry[T]) {
	q.lastSeq++
	tail := q.tail
	e.seq, e.prev, e.next, q.tail = q.lastSeq, tail, nil, e
	if tail == nil {
		q.head = e
	} else {
		tail.next = e
	}
}

// Remove takes a queued entry out.
func (q *queue[T]) Remove(e *Entry[T]) {
	if q.Unlink(e); e.views != 0 {
		q.Unindex(e)
	}
}

// Unlink is the half of Remove that can be inlined. If the entry is Indexed, Unindex must follow.
func (q *queue[T]) Unlink(e *Entry[T]) {
	prev, next := e.prev, e.next
	if e.seq = 0; prev == nil {
		q.head = next
	} else {
		prev.next = next
	}
	if next == nil {
		q.tail = prev
	} else {
		next.prev = prev
	}
}

// Indexed reports whether a search has put the entry in an index.
func (e *Entry[T]) Indexed() bool { return e.views != 0 }

// Unindex is the other half.
func (q *queue[T]) Unindex(e *Entry[T]) {
	for ; e.views != 0; e.views &= e.views - 1 {
		view := Wild(bits.TrailingZeros8(e.views)) % wilds
		q.tables[view].remove(e, view)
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
	if q.tables[view].keys == 0 {
		q.wildsSeen = 0
	}
	var first *Entry[T]
	for e := q.tail; e != nil && e.views&(1<<view) == 0; e = e.prev {
		first = e
	}
	for e := first; e != nil; e = e.next {
		e.views |= 1 << view
		q.wildsSeen |= 1 << e.Key.Wild
		q.tables[view].add(e, view)
	}
}

// scanLength is how many entries to compare before turning to one view's index.
func (q *queue[T]) scanLength(view Wild) int {
	if q.tables[view].keys > shortScan {
		return 1
	}
	return shortScan
}
