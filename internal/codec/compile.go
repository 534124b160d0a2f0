package codec

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
)

type action uint8

const (
	copyBytes action = iota + 1
	skipBytes
	convertNumber
	readString
	readFields
	readArray
	readSlice
	readShared
	allocate // the receiver has a pointer, where the sender had none
	readInterface
	unmarshal
)

// step decodes a sender's shape into one of ours.
type step struct {
	action    action
	length    int // of what is copied or skipped
	from, to  *shape
	key, elem *step
	fields    []fieldStep
}

type fieldStep struct {
	name   string
	offset uintptr
	step   *step
}

// maxCached bounds the schemas and tokens that are remembered. Only foreign messages reach it.
const maxCached = 1 << 10

// cache maps bytes to what has been made of them.
type cache[V any] struct {
	mu     sync.RWMutex
	values map[string]V
}

func (c *cache[V]) get(key []byte, build func() (V, error)) (V, error) {
	c.mu.RLock()
	value, ok := c.values[string(key)]
	c.mu.RUnlock()
	if ok {
		return value, nil
	}
	value, err := build()
	if err == nil && len(key) <= bulkSize {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.values == nil || len(c.values) == maxCached {
			c.values = map[string]V{}
		}
		c.values[string(key)] = value
	}
	return value, err
}

type compiled struct {
	schema []byte
	root   *step
}

type decoderCache struct {
	last atomic.Pointer[compiled]
	all  cache[*compiled]
}

func (t *localType) decoderFor(schema []byte) (*step, error) {
	if last := t.decoders.last.Load(); last != nil && bytes.Equal(last.schema, schema) {
		return last.root, nil
	}
	c, err := t.decoders.all.get(schema, func() (*compiled, error) {
		from, err := parseSchema(schema)
		if err != nil {
			return nil, err
		}
		root, err := compiler{}.step(from, t.shape)
		return &compiled{bytes.Clone(schema), root}, err
	})
	if err != nil {
		return nil, err
	}
	t.decoders.last.Store(c)
	return c.root, nil
}

// compiler holds the steps made so far, so that types may recur.
type compiler map[[2]*shape]*step

func (c compiler) step(from, to *shape) (s *step, err error) {
	if s = c[[2]*shape{from, to}]; s != nil {
		return s, nil
	}
	s = &step{from: from, to: to, length: from.least}
	c[[2]*shape{from, to}] = s
	switch {
	case to.flat && sameMemory(from, to):
		s.action = copyBytes
	case from.least == 0 && to.size > 0:
		err = mismatch(from, to)
	case from.kind == reflect.Pointer:
		if s.action = readShared; to.kind == reflect.Pointer {
			to = to.elem
		}
		s.elem, err = c.step(from.elem, to)
	case to.kind == reflect.Pointer && !pointsAtItself(to):
		s.action = allocate
		s.elem, err = c.step(from, to.elem)
	case isNumber(to.kind) && family(from.kind) == family(to.kind) && to.kind != reflect.Bool:
		s.action = convertNumber
	case from.kind != to.kind || from.length != to.length:
		err = mismatch(from, to)
	default:
		err = c.compose(s)
	}
	return s, err
}

func mismatch(from, to *shape) error {
	return fmt.Errorf("a %v was sent, which does not fit a %v", from, to)
}

// compose finishes a step between two shapes of one kind.
func (c compiler) compose(s *step) (err error) {
	switch s.from.kind {
	case reflect.String:
		s.action = readString
	case reflect.Interface:
		s.action = readInterface
	case gobKind, binaryKind:
		s.action = unmarshal
	case zeroKind:
		s.action = skipBytes
	case reflect.Struct:
		s.action = readFields
		return c.matchFields(s)
	case reflect.Array:
		s.action = readArray
	case reflect.Slice:
		s.action = readSlice
	case reflect.Map:
		s.action = readShared
		s.key, err = c.step(s.from.key, s.to.key)
	default:
		return mismatch(s.from, s.to)
	}
	if s.from.elem != nil && err == nil {
		if s.elem, err = c.step(s.from.elem, s.to.elem); err != nil {
			return within("[]", err)
		}
		if s.from.elem.least == 0 && s.elem.action != copyBytes {
			return mismatch(s.from.elem, s.to.elem) // nothing would bound the time that it takes
		}
	}
	return err
}

func (c compiler) matchFields(s *step) error {
	taken := make([]bool, len(s.to.fields))
	for _, theirs := range s.from.fields {
		if theirs.kind == paddingKind {
			s.fields = append(s.fields, fieldStep{step: &step{action: skipBytes, length: theirs.least}})
			continue
		}
		i := slices.IndexFunc(s.to.fields, func(ours field) bool { return ours.name == theirs.name && ours.kind != paddingKind })
		if i < 0 || taken[i] {
			return within("."+theirs.name, errors.New("a "+s.to.String()+" has no such field, and would drop it"))
		}
		part, err := c.step(theirs.shape, s.to.fields[i].shape)
		if err != nil {
			return within("."+theirs.name, err)
		}
		s.addField(fieldStep{theirs.name, s.to.fields[i].offset, part})
		taken[i] = true
	}
	return nil
}

// addField makes one copy of two that are neighbours.
func (s *step) addField(f fieldStep) {
	if n := len(s.fields); n > 0 && f.step.action == copyBytes {
		if last := &s.fields[n-1]; last.step.action == copyBytes && last.offset+uintptr(last.step.length) == f.offset {
			last.step = &step{action: copyBytes, length: last.step.length + f.step.length}
			return
		}
	}
	s.fields = append(s.fields, f)
}

// sameMemory reports whether the bytes of from mean the same in to, which is flat.
func sameMemory(from, to *shape) bool {
	return from.flat && from.kind == to.kind && from.length == to.length && from.least == to.least &&
		(to.kind != reflect.Array || to.length == 0 || sameMemory(from.elem, to.elem)) &&
		slices.EqualFunc(from.fields, to.fields, func(a, b field) bool { return a.name == b.name && sameMemory(a.shape, b.shape) })
}

// pointsAtItself reports whether a pointer leads only to pointers, as with type P *P.
func pointsAtItself(s *shape) bool {
	for range maxNesting {
		if s = s.elem; s.kind != reflect.Pointer {
			return false
		}
	}
	return true
}

// family is the same for numbers that differ only in width.
func family(k kind) kind {
	for _, first := range []kind{reflect.Complex64, reflect.Float32, reflect.Uint, reflect.Int} {
		if k >= first && isNumber(k) {
			return first
		}
	}
	return k
}
