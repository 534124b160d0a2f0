package codec

import (
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"unsafe"
)

// A value is encoded by its shape. Counts are uvarints.
//
//	flat          its memory
//	array, struct its parts in order
//	string        its length, its bytes
//	slice         0 for nil, or 1 + its length and the elements
//	pointer, map  0 for nil; 1 and what it holds; or 2 + the number of an earlier one that is the same
//	interface     0 for nil, or 1 + the number of its type, the type if it is new, and the value
//	marshaler     0 for its zero value, or 1 + the length of what it returns, and that
//	zero          0
const (
	magic = 0xa7

	isNil, isNew, isEarlier = 0, 1, 2

	// A flat slice or string from this size up is bulk. It starts a cache line of the message,
	// and is sent from where it lies.
	bulkSize  = 32 << 10
	alignment = 64
	// maxChunk bounds the buffer that the rest is appended to, so that growing copies little.
	maxChunk = 1 << 20
	// Slices are checked for cycles only from this depth, which a cycle soon reaches.
	checkedDepth = 16
)

const leaveOut = "tag the field `mpiwire:\"-\"` to leave it out"

var (
	errCycle      = errors.New("a cycle cannot travel; " + leaveOut)
	errPointerKey = errors.New("a map's key that holds a pointer would equal no key on another rank")
)

// Message is an encoded value. Its parts may be the value's own memory.
type Message struct {
	parts  [][]byte
	chunk  []byte // the last part, so far
	closed int    // the length of parts

	depth     int
	inKey     bool
	temporary int              // how many maps deep; their entries are copies
	seen      map[identity]int // the number of each pointer and map, or open
	numbered  int
	types     []reflect.Type
}

type identity struct {
	address unsafe.Pointer
	typ     reflect.Type
	length  int
}

// open marks a reference that is being encoded.
const open = -1

var messages = sync.Pool{New: func() any { return new(Message) }}

// Encode returns the message for v or, if that is a pointer, for what it points to. v is not nil.
// It must stay unchanged until the message is released.
func Encode(v any) (*Message, error) {
	m := messages.Get().(*Message)
	t, p := locate(v)
	m.chunk = append(append(m.chunk, magic), t.schema...)
	if err := m.value(t.shape, p); err != nil {
		m.Release()
		return nil, err
	}
	m.parts, m.closed = append(m.parts, m.chunk), m.offset()
	return m, nil
}

// Parts returns the message's bytes, in order.
func (m *Message) Parts() [][]byte { return m.parts }

// Len is the sum of the parts' lengths.
func (m *Message) Len() int { return m.closed }

// Release lets the message's memory be used again.
func (m *Message) Release() {
	for i := range m.parts {
		m.parts[i] = nil
	}
	if len(m.seen) > 1<<10 {
		m.seen = nil
	} else if len(m.seen) > 0 {
		clear(m.seen)
	}
	m.parts, m.chunk, m.types = m.parts[:0], m.chunk[:0], m.types[:0]
	m.closed, m.temporary, m.numbered = 0, 0, 0
	messages.Put(m)
}

func (m *Message) offset() int { return m.closed + len(m.chunk) }

func (m *Message) count(n int) {
	m.reserve(binary.MaxVarintLen64)
	m.chunk = binary.AppendUvarint(m.chunk, uint64(n))
}

func (m *Message) write(data []byte) {
	m.reserve(len(data))
	m.chunk = append(m.chunk, data...)
}

func (m *Message) reserve(n int) {
	if len(m.chunk)+n > cap(m.chunk) {
		m.grow(n)
	}
}

func (m *Message) grow(n int) {
	if m.offset()+n > maxChunk {
		m.closeChunk()
		m.chunk = make([]byte, 0, max(n, min(m.closed/16, maxChunk), bulkSize))
	}
}

func (m *Message) closeChunk() {
	m.addPart(m.chunk)
	m.chunk = m.chunk[len(m.chunk):]
}

func (m *Message) addPart(part []byte) {
	if len(part) > 0 {
		m.parts, m.closed = append(m.parts, part), m.closed+len(part)
	}
}

// lend adds memory that lasts as long as the value.
func (m *Message) lend(data []byte) {
	if len(data) < bulkSize {
		m.write(data)
		return
	}
	m.closeChunk()
	m.addPart(data)
}

// run adds the bytes of a string or a flat slice.
func (m *Message) run(data []byte) {
	if len(data) >= bulkSize {
		var zeros [alignment]byte
		m.write(zeros[:-m.offset()&(alignment-1)])
	}
	m.lend(data)
}

func memory(p unsafe.Pointer, size uintptr) []byte { return unsafe.Slice((*byte)(p), size) }

func (m *Message) value(s *shape, p unsafe.Pointer) error {
	switch {
	case s.flat && m.temporary > 0:
		m.write(memory(p, s.size))
	case s.flat:
		m.lend(memory(p, s.size))
	case s.kind == reflect.String:
		text := *(*string)(p)
		m.count(len(text))
		m.run(unsafe.Slice(unsafe.StringData(text), len(text)))
	case s.kind == reflect.Struct:
		return m.fields(s, p)
	case s.kind == reflect.Array:
		return m.elements(s.elem, p, s.length)
	case s.kind == reflect.Slice:
		return m.slice(s, p)
	case s.kind == reflect.Pointer || s.kind == reflect.Map:
		return m.shared(s, p)
	case s.kind == reflect.Interface:
		return m.dynamic(reflect.NewAt(s.typ, p).Elem().Interface())
	case s.kind == zeroKind:
		return m.zero(s, p)
	default:
		return m.marshaled(s, p)
	}
	return nil
}

func (m *Message) fields(s *shape, p unsafe.Pointer) error {
	for i := range s.spans {
		f := &s.spans[i]
		if f.kind == paddingKind {
			m.count(0)
		} else if err := m.value(f.shape, unsafe.Add(p, f.offset)); err != nil {
			return within("."+f.name, err)
		}
	}
	return nil
}

func (m *Message) elements(elem *shape, first unsafe.Pointer, count int) error {
	for i := range count {
		if err := m.value(elem, unsafe.Add(first, uintptr(i)*elem.size)); err != nil {
			return atIndex(i, err)
		}
	}
	return nil
}

// sliceAt gives the address of a slice's elements, and their number, whatever their type.
func sliceAt(p unsafe.Pointer) (first unsafe.Pointer, count int) {
	slice := *(*[]struct{})(p)
	return unsafe.Pointer(unsafe.SliceData(slice)), len(slice)
}

func (m *Message) slice(s *shape, p unsafe.Pointer) error {
	first, count := sliceAt(p)
	if first == nil {
		m.count(isNil)
		return nil
	}
	if m.count(1 + count); s.elem.flat {
		m.run(memory(first, uintptr(count)*s.elem.size))
		return nil
	}
	if m.depth >= checkedDepth && count > 0 {
		id := identity{first, s.typ, count}
		if m.seen[id] == open {
			return errCycle
		}
		m.mark(id, open)
		defer delete(m.seen, id)
	}
	return m.descend(s.elem, first, count)
}

func (m *Message) mark(id identity, number int) {
	if m.seen == nil {
		m.seen = map[identity]int{}
	}
	m.seen[id] = number
}

// single, in place of a count, stands for one value that has no index.
const single = -1

// descend encodes what a reference leads to.
func (m *Message) descend(elem *shape, first unsafe.Pointer, count int) (err error) {
	m.depth++
	switch {
	case m.depth%levelsPerStack == 0:
		err = onNewStack(func() error { return m.descend(elem, first, count) })
	case count == single:
		err = m.value(elem, first)
	default:
		err = m.elements(elem, first, count)
	}
	m.depth--
	return err
}

// shared encodes a pointer or a map once, however often the value holds it.
func (m *Message) shared(s *shape, p unsafe.Pointer) (err error) {
	id := identity{address: *(*unsafe.Pointer)(p), typ: s.typ}
	if id.address == nil {
		m.count(isNil)
		return nil
	}
	number, met := m.seen[id]
	switch {
	case m.inKey:
		return errPointerKey
	case number == open:
		return errCycle
	case met:
		m.count(isEarlier + number)
		return nil
	}
	number, m.numbered = m.numbered, m.numbered+1
	m.count(isNew)
	if m.mark(id, open); s.kind == reflect.Map {
		err = m.entries(s, reflect.NewAt(s.typ, p).Elem())
	} else {
		err = m.descend(s.elem, id.address, single)
	}
	m.seen[id] = number
	return err
}

func (m *Message) entries(s *shape, table reflect.Value) error {
	m.count(table.Len())
	key, elem := reflect.New(s.key.typ), reflect.New(s.elem.typ)
	m.temporary++
	for entry := table.MapRange(); entry.Next(); {
		key.Elem().SetIterKey(entry)
		elem.Elem().SetIterValue(entry)
		m.inKey = true
		err := m.value(s.key, key.UnsafePointer())
		if m.inKey = false; err == nil {
			err = m.descend(s.elem, elem.UnsafePointer(), single)
		}
		if err != nil {
			return within(fmt.Sprintf("[%.40s]", fmt.Sprint(key.Elem())), err)
		}
	}
	m.temporary--
	return nil
}

// dynamic encodes what an interface holds.
func (m *Message) dynamic(v any) error {
	if v == nil {
		m.count(isNil)
		return nil
	}
	t := localTypeOf(reflect.TypeOf(v))
	if number := slices.Index(m.types, t.typ); number >= 0 {
		m.count(1 + number)
	} else {
		token, err := tokenOf(v)
		if err != nil {
			return err
		}
		m.types = append(m.types, t.typ)
		m.count(len(m.types))
		m.count(len(token))
		m.write(token)
		m.write(t.schema)
	}
	return m.descend(t.shape, contents(v, t.shape), single)
}

func (m *Message) zero(s *shape, p unsafe.Pointer) error {
	if !reflect.NewAt(s.typ, p).Elem().IsZero() {
		return fmt.Errorf("a %v that is in use cannot travel; %s", s.typ, leaveOut)
	}
	m.count(0)
	return nil
}

func (m *Message) marshaled(s *shape, p unsafe.Pointer) (err error) {
	if !slices.ContainsFunc(memory(p, s.size), func(b byte) bool { return b != 0 }) {
		m.count(isNil) // gob never asks a marshaler about a zero field, so some cannot answer
		return nil
	}
	var data []byte
	if v := reflect.NewAt(s.typ, p).Interface(); s.kind == gobKind {
		data, err = v.(gobMarshaler).GobEncode()
	} else {
		data, err = v.(binaryMarshaler).MarshalBinary()
	}
	m.count(1 + len(data))
	m.write(data)
	return err
}
