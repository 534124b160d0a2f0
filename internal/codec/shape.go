// Package codec turns Go values into messages and back, whole and bit for bit.
//
// A message may be received in any order, so each describes its own type. It is a magic byte, a
// schema (schema.go) and the value (encode.go). A receiver compiles a decoder for each pair of a
// schema and a type of its own (compile.go), which matches fields by name.
package codec

import (
	"encoding"
	"encoding/gob"
	"fmt"
	"reflect"
	"runtime"
	"sync"
)

// kind is a reflect.Kind, or one of the following.
type kind = reflect.Kind

const (
	gobKind     kind = 32 + iota // it has GobEncode and GobDecode
	binaryKind                   // it has MarshalBinary and UnmarshalBinary
	zeroKind                     // it means nothing to another rank, so only its zero value travels
	paddingKind                  // bytes between a struct's fields
)

// shape is how a type travels. One that was parsed from a schema has no typ, offsets or size.
type shape struct {
	typ  reflect.Type
	kind kind
	// flat says that the encoding is the value's memory.
	flat bool
	// marshals says that a marshaler lies within the value. Its method may write there, as to take a lock.
	marshals bool
	size     uintptr
	// least is the length of the shortest encoding. It is 0 only if the shape is flat.
	least int

	length    int // of an array or padding
	key, elem *shape
	fields    []field
	spans     []field // the fields, with flat neighbours joined
}

type field struct {
	name   string // empty for padding
	offset uintptr
	*shape
}

func (f field) isMemory() bool { return f.flat && f.kind != paddingKind }

var numberSizes = [...]int{
	reflect.Bool: 1, reflect.Int: 8, reflect.Int8: 1, reflect.Int16: 2, reflect.Int32: 4, reflect.Int64: 8,
	reflect.Uint: 8, reflect.Uint8: 1, reflect.Uint16: 2, reflect.Uint32: 4, reflect.Uint64: 8, reflect.Uintptr: 8,
	reflect.Float32: 4, reflect.Float64: 8, reflect.Complex64: 8, reflect.Complex128: 16,
}

func isNumber(k kind) bool { return reflect.Bool <= k && k <= reflect.Complex128 }

func isMarshaler(k kind) bool { return k == gobKind || k == binaryKind }

// isReference reports whether the elements lie outside the value. Only there can a type recur.
func isReference(k kind) bool { return k == reflect.Pointer || k == reflect.Slice || k == reflect.Map }

// measure sets least, from that of the parts that lie within the value.
func (s *shape) measure() {
	switch {
	case isNumber(s.kind):
		s.least = numberSizes[s.kind]
	case s.kind == paddingKind:
		s.least = s.length
	case s.kind == reflect.Array:
		s.least = s.length * s.elem.least
	case s.kind == reflect.Struct:
		for _, f := range s.fields {
			s.least += f.least
		}
	default:
		s.least = 1
	}
}

func padding(length int) field {
	return field{shape: &shape{kind: paddingKind, flat: true, length: length, least: length}}
}

// shaper puts off what references lead to, so that each part within a value is finished before the value.
type shaper struct {
	shapes     map[reflect.Type]*shape
	references []*shape
}

func newShape(t reflect.Type) *shape {
	b := shaper{shapes: map[reflect.Type]*shape{}}
	root := b.shape(t)
	for i := 0; i < len(b.references); i++ {
		s := b.references[i]
		if s.elem = b.shape(s.typ.Elem()); s.kind == reflect.Map {
			s.key = b.shape(s.typ.Key())
		}
	}
	return root
}

func (b *shaper) shape(t reflect.Type) *shape {
	if s := b.shapes[t]; s != nil {
		return s
	}
	s := &shape{typ: t, kind: kindOf(t), size: t.Size()}
	b.shapes[t] = s
	switch {
	case isNumber(s.kind):
		s.flat = true
	case isReference(s.kind):
		b.references = append(b.references, s)
	case s.kind == reflect.Array:
		s.length, s.elem = t.Len(), b.shape(t.Elem())
		s.flat, s.marshals = s.elem.flat || s.length == 0, s.elem.marshals
	case isMarshaler(s.kind):
		s.marshals = true
	case s.kind == reflect.Struct:
		b.addFields(s)
	}
	s.measure()
	return s
}

func (b *shaper) addFields(s *shape) {
	var fields []field
	s.flat = true
	for i := range s.typ.NumField() {
		f := s.typ.Field(i)
		if f.Tag.Get("mpiwire") == "-" {
			// A byte stands for it, so that a count of such structs is bounded by the message's length.
			fields, s.flat = append(fields, padding(1)), false
			continue
		}
		if f.Name == "_" {
			f.Name = fmt.Sprint("_", i) // a struct may have several
		}
		part := b.shape(f.Type)
		fields, s.flat = append(fields, field{f.Name, f.Offset, part}), s.flat && part.flat
		s.marshals = s.marshals || part.marshals
	}
	for i, f := range fields {
		next := s.size
		if i+1 < len(fields) {
			next = fields[i+1].offset
		}
		if s.fields = append(s.fields, f); s.flat && next > f.offset+f.size {
			s.fields = append(s.fields, padding(int(next-f.offset-f.size)))
		}
		if last := len(s.spans) - 1; i > 0 && f.isMemory() && s.spans[last].isMemory() && s.spans[last].offset+s.spans[last].size == f.offset {
			s.spans[last].shape = &shape{flat: true, size: s.spans[last].size + f.size}
		} else {
			s.spans = append(s.spans, f)
		}
	}
}

type gobMarshaler interface {
	gob.GobEncoder
	gob.GobDecoder
}

type binaryMarshaler interface {
	encoding.BinaryMarshaler
	encoding.BinaryUnmarshaler
}

func kindOf(t reflect.Type) kind {
	switch t {
	case reflect.TypeFor[sync.Mutex](), reflect.TypeFor[sync.RWMutex](), reflect.TypeFor[sync.WaitGroup]():
		return zeroKind // nobody on the other rank would release it
	}
	switch {
	case t.Kind() == reflect.Func || t.Kind() == reflect.Chan || t.Kind() == reflect.UnsafePointer:
		return zeroKind
	case marshalsItself[gobMarshaler](t, func(t reflect.Type) (reflect.Method, bool) { return t.MethodByName("GobEncode") }):
		return gobKind
	case marshalsItself[binaryMarshaler](t, func(t reflect.Type) (reflect.Method, bool) { return t.MethodByName("MarshalBinary") }):
		return binaryKind
	}
	return t.Kind()
}

// marshalsItself reports whether *t is an M by a method of its own. One that is promoted from an
// embedded field would leave the other fields out. The lookup takes a constant name, or the
// linker would have to keep every method of the program.
func marshalsItself[M any](t reflect.Type, lookUp func(reflect.Type) (reflect.Method, bool)) bool {
	if !reflect.PointerTo(t).Implements(reflect.TypeFor[M]()) {
		return false
	}
	method := func(t reflect.Type) (reflect.Method, bool) {
		if m, ok := lookUp(t); ok {
			return m, true
		}
		return lookUp(reflect.PointerTo(t))
	}
	for i := 0; t.Kind() == reflect.Struct && i < t.NumField(); i++ {
		if _, has := method(t.Field(i).Type); has && t.Field(i).Anonymous {
			outer, _ := method(t)
			f := runtime.FuncForPC(outer.Func.Pointer())
			file, _ := f.FileLine(f.Entry())
			return file != "<autogenerated>"
		}
	}
	return true
}

// String describes a shape for an error.
func (s *shape) String() string {
	switch {
	case s.typ != nil:
		return s.typ.String()
	case s.kind == gobKind:
		return "type with GobEncode"
	case s.kind == binaryKind:
		return "type with MarshalBinary"
	case s.kind == zeroKind:
		return "func, channel or lock"
	case s.kind == reflect.Array:
		return fmt.Sprint("array of ", s.length)
	}
	return s.kind.String()
}
