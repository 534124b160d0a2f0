package proto

import "slices"

// fifo is a queue that allocates only to grow.
type fifo[T any] struct {
	items       []T // a power of two
	head, count int
}

func (q *fifo[T]) empty() bool { return q.count == 0 }

func (q *fifo[T]) front() *T { return &q.items[q.head] }

func (q *fifo[T]) push(item T) {
	if q.count == len(q.items) {
		grown := make([]T, max(8, 2*q.count))
		copy(grown[copy(grown, q.items[q.head:]):], q.items[:q.head])
		q.items, q.head = grown, 0
	}
	q.items[(q.head+q.count)&(len(q.items)-1)] = item
	q.count++
}

func (q *fifo[T]) pop() T {
	var zero T
	item := q.items[q.head]
	q.items[q.head] = zero
	q.head = (q.head + 1) & (len(q.items) - 1)
	q.count--
	return item
}

// refTable gives requests the small numbers by which a peer names them. Each has a hold.
type refTable struct {
	requests []*Request
	free     []uint32
}

func (t *refTable) add(r *Request) uint32 {
	r.holds++
	if last := len(t.free) - 1; last >= 0 {
		ref := t.free[last]
		t.free, t.requests[ref] = t.free[:last], r
		return ref
	}
	t.requests = append(t.requests, r)
	return uint32(len(t.requests) - 1)
}

// get returns nil unless ref names a request of that operation.
func (t *refTable) get(ref uint32, op Op) *Request {
	if int(ref) >= len(t.requests) || t.requests[ref] == nil || t.requests[ref].op != op {
		return nil
	}
	return t.requests[ref]
}

// find returns the ref of a request, or -1.
func (t *refTable) find(r *Request) int { return slices.Index(t.requests, r) }

// remove frees a ref. The caller inherits its hold.
func (t *refTable) remove(ref uint32) {
	t.requests[ref] = nil
	t.free = append(t.free, ref)
}
