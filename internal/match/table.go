package match

import "math/bits"

// table maps a key to the earliest entry that has it, by linear probing.
// Go's map takes several times as long here, and allocates as keys come and go.
type table[T any] struct {
	cells []cell[T] // a power of two; 2*used <= len(cells)
	used  int
	shift int
}

type cell[T any] struct {
	key   Key
	first *Entry[T] // nil: the cell is free
}

func (t *table[T]) home(k Key) int {
	const golden, mixer = 0x9e3779b97f4a7c15, 0xc2b2ae3d27d4eb4f
	return int((k.Label*golden + (uint64(k.Source)<<2|uint64(k.Wild))*mixer) >> (t.shift & 63))
}

// find returns the cell that holds k, or the free one where k belongs.
func (t *table[T]) find(k Key) int {
	i := t.home(k)
	for t.cells[i].first != nil && t.cells[i].key != k {
		i = (i + 1) & (len(t.cells) - 1)
	}
	return i
}

func (t *table[T]) first(k Key) *Entry[T] { return t.cells[t.find(k)].first }

func (t *table[T]) add(e *Entry[T], view Wild) {
	if 2*(t.used+1) > len(t.cells) {
		t.grow()
	}
	key := e.Key.Widen(view)
	c := &t.cells[t.find(key)]
	if c.first == nil {
		c.key, c.first = key, e
		e.chains[view] = chain[T]{e, e}
		t.used++
		return
	}
	last := c.first.chains[view].prev
	e.chains[view] = chain[T]{last, c.first}
	last.chains[view].next = e
	c.first.chains[view].prev = e
}

func (t *table[T]) remove(e *Entry[T], view Wild) {
	i := t.find(e.Key.Widen(view))
	around := e.chains[view]
	e.chains[view] = chain[T]{}
	if around.next == e {
		t.vacate(i)
		return
	}
	around.prev.chains[view].next = around.next
	around.next.chains[view].prev = around.prev
	if t.cells[i].first == e {
		t.cells[i].first = around.next
	}
}

// vacate frees a cell and pulls back those that had probed past it.
func (t *table[T]) vacate(hole int) {
	mask := len(t.cells) - 1
	for i := (hole + 1) & mask; t.cells[i].first != nil; i = (i + 1) & mask {
		if (i-t.home(t.cells[i].key))&mask >= (i-hole)&mask {
			t.cells[hole], hole = t.cells[i], i
		}
	}
	t.cells[hole].first = nil
	t.used--
}

func (t *table[T]) grow() {
	old := t.cells
	t.cells = make([]cell[T], max(64, 2*len(old)))
	t.shift = 64 - bits.TrailingZeros(uint(len(t.cells)))
	for _, c := range old {
		if c.first != nil {
			t.cells[t.find(c.key)] = c
		}
	}
}
