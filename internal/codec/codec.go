// Package codec turns Go values into messages and back, with encoding/gob.
//
// A message may be received in any order, so each describes its types. Digesting that takes gob
// twenty times as long as a small value does, so encoders and decoders that have done it are kept.
//
// A message is a gob stream, and then a word: the length of the descriptions that open the stream,
// or mixed.
package codec

import (
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"math"
	"reflect"
	"slices"
	"sync"
)

const (
	wordSize = 4
	// mixed marks a type that holds interfaces. gob describes their contents where it meets them.
	mixed = math.MaxUint32
)

var errForeign = errors.New("it is not an encoded value")

// Codec may be used from many goroutines. Its zero value is ready.
type Codec struct {
	encoders pools[reflect.Type, encoder]
	decoders pools[string, decoder] // by the descriptions that they have read
}

// encoder is its own gob's writer. That writes each description once, and then the value, a Write each.
type encoder struct {
	gob       *gob.Encoder
	mixes     bool
	types     []byte // the descriptions written
	message   []byte
	lastWrite int // where in message it began
}

func (e *encoder) Write(p []byte) (int, error) {
	e.lastWrite = len(e.message)
	e.message = append(slices.Grow(e.message, len(p)+wordSize), p...)
	return len(p), nil
}

// Encode returns the message for v.
func (c *Codec) Encode(v any) ([]byte, error) {
	t := reflect.TypeOf(v)
	e := c.encoders.get(t)
	if e == nil {
		e = &encoder{mixes: t == nil || holdsInterface(t, map[reflect.Type]bool{})}
		e.gob = gob.NewEncoder(e)
	}
	e.message = slices.Clip(e.types)
	if err := e.gob.Encode(v); err != nil {
		return nil, err
	}
	if e.mixes {
		return binary.LittleEndian.AppendUint32(e.message, mixed), nil
	}
	message := binary.LittleEndian.AppendUint32(e.message, uint32(e.lastWrite))
	e.types, e.message = append(e.types[:0], message[:e.lastWrite]...), nil
	c.encoders.put(t, e)
	return message, nil
}

func holdsInterface(t reflect.Type, seen map[reflect.Type]bool) bool {
	if seen[t] {
		return false
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array:
		return holdsInterface(t.Elem(), seen)
	case reflect.Map:
		return holdsInterface(t.Key(), seen) || holdsInterface(t.Elem(), seen)
	case reflect.Struct:
		for field := range t.Fields() {
			if field.IsExported() && holdsInterface(field.Type, seen) {
				return true
			}
		}
	}
	return t.Kind() == reflect.Interface
}

type decoder struct {
	gob    *gob.Decoder
	stream bytes.Reader
}

// Decode stores a message's value through p.
func (c *Codec) Decode(message []byte, p any) error {
	end := len(message) - wordSize
	if end < 0 {
		return errForeign
	}
	stream, word := message[:end], binary.LittleEndian.Uint32(message[end:])
	if word == mixed {
		return gob.NewDecoder(bytes.NewReader(stream)).Decode(p)
	}
	if int(word) >= end {
		return errForeign
	}
	types := string(stream[:word])
	d := c.decoders.get(types)
	if d == nil {
		d = new(decoder)
		d.gob = gob.NewDecoder(&d.stream)
	} else {
		stream = stream[word:]
	}
	d.stream.Reset(stream)
	if err := d.gob.Decode(p); err != nil {
		return err
	}
	d.stream.Reset(nil)
	c.decoders.put(types, d)
	return nil
}

// pools has a sync.Pool for each key, so the collector frees the buffers of what is no longer used.
type pools[K comparable, V any] struct {
	mu    sync.Mutex
	byKey map[K]*sync.Pool
}

// get returns nil if there is none.
func (p *pools[K, V]) get(key K) (v *V) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if pool := p.byKey[key]; pool != nil {
		v, _ = pool.Get().(*V)
	}
	return v
}

func (p *pools[K, V]) put(key K, v *V) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.byKey == nil {
		p.byKey = map[K]*sync.Pool{}
	}
	if p.byKey[key] == nil {
		p.byKey[key] = new(sync.Pool)
	}
	p.byKey[key].Put(v)
}
