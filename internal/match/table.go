package match

import "math/bits"

// table is one view of a queue: it maps a key to the earliest entry that has it.
// Go's map takes several times as long here, and allocates as keys come and go.
type table[T any] struct {
	buckets []*Entry[T] // a power of two; keys <= len(buckets)
	keys    int
}

// chain is an entry's place in one table.
type chain[T any] struct {
	prev, next *Entry[T] // the ring of entries with an equal key
	sibling    *Entry[T] // in a key's earliest entry: that of the bucket's next key
}

// chain keeps the views that few entries need out of line.
func (e *Entry[T]) chain(view Wild) *chain[T] {
	if view == 0 {
		return &e.exact
	}
	return &e.widened[view-1]
}

// bucket keeps neighbouring tags together, since programs tend to use them in order.
func (t *table[T]) bucket(k Key) **Entry[T] {
	const golden, mixer, near = 0x9e3779b97f4a7c15, 0xc2b2ae3d27d4eb4f, 6
	high, low := bits.Mul64(k.Label>>near+(uint64(k.Source)<<2|uint64(k.Wild))*mixer, golden)
	return &t.buckets[((high^low>>32)+k.Label)&uint64(len(t.buckets)-1)]
}

// find returns the pointer to the key's earliest entry, or the nil pointer where it belongs.
func (t *table[T]) find(k Key, view Wild) **Entry[T] {
	at := t.bucket(k)
	if *at == nil || view == 0 && (*at).Key == k {
		return at
	}
	for *at != nil && (*at).Key.Widen(view) != k {
		at = &(*at).chain(view).sibling
	}
	return at
}

func (t *table[T]) add(e *Entry[T], view Wild) {
	if t.keys == len(t.buckets) {
		t.grow(view)
	}
	if view != 0 && e.widened == nil {
		e.widened = new([wilds - 1]chain[T])
	}
	at := t.find(e.Key.Widen(view), view)
	if *at == nil {
		*at, *e.chain(view) = e, chain[T]{prev: e, next: e}
		t.keys++
		return
	}
	first := (*at).chain(view)
	*e.chain(view) = chain[T]{prev: first.prev, next: *at}
	first.prev.chain(view).next = e
	first.prev = e
}

func (t *table[T]) remove(e *Entry[T], view Wild) {
	key, own := e.Key.Widen(view), e.chain(view)
	at := t.bucket(key)
	if *at != e {
		at = t.find(key, view)
	}
	if own.next == e {
		*at = own.sibling
		t.keys--
	} else {
		own.prev.chain(view).next, own.next.chain(view).prev = own.next, own.prev
		if *at == e {
			*at, own.next.chain(view).sibling = own.next, own.sibling
		}
	}
	*own = chain[T]{}
}

func (t *table[T]) grow(view Wild) {
	old := t.buckets
	t.buckets = make([]*Entry[T], max(64, 4*len(old)))
	for _, e := range old {
		for e != nil {
			at, own := t.bucket(e.Key.Widen(view)), e.chain(view)
			e, own.sibling, *at = own.sibling, *at, e
		}
	}
}
