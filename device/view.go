package device

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"unsafe"
)

// Bytes returns the memory of s, without copying it. It panics if T holds pointers, as strings,
// slices and maps do: send those with [Comm.SendValue].
func Bytes[T any](s []T) []byte {
	if t := reflect.TypeFor[T](); holdsPointers(t) {
		panic(fmt.Sprintf("mpiwire: %v holds pointers, which mean nothing to another rank; use SendValue", t))
	}
	return view(s)
}

// One returns a slice whose one element is *p.
func One[T any](p *T) []T { return unsafe.Slice(p, 1) }

// Count returns how many whole elements of type T the status describes.
func Count[T any](st Status) int { return elements[T](st.Len) }

func sizeOf[T any]() int {
	var element T
	return int(unsafe.Sizeof(element))
}

func elements[T any](bytes int) int { return bytes / max(sizeOf[T](), 1) }

// view is Bytes for a type known to hold no pointers, and typed is its inverse.
func view[T any](s []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), len(s)*sizeOf[T]())
}

func typed[T any](b []byte) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(b))), elements[T](len(b)))
}

func holdsPointers(t reflect.Type) bool {
	switch kind := t.Kind(); {
	case kind <= reflect.Complex128:
		return false
	case kind == reflect.Array:
		return t.Len() > 0 && holdsPointers(t.Elem())
	case kind == reflect.Struct:
		for i := range t.NumField() {
			if holdsPointers(t.Field(i).Type) {
				return true
			}
		}
		return false
	}
	return true
}

// extend appends room for that many bytes to *buf, and returns the room.
func extend[T any](buf *[]T, bytes int) []byte {
	old, added := len(*buf), elements[T](bytes)
	*buf = slices.Grow(*buf, added)[:old+added]
	return view((*buf)[old:])
}

// RecvAppend receives a message of any length, and appends it to buf.
// Unlike a Probe followed by a Recv, it is safe beside other goroutines' receives.
func RecvAppend[T any](c *Comm, buf []T, src, tag int) ([]T, Status, error) {
	Bytes(buf)
	longer, size := buf, 0
	var spare []byte
	if sizeOf[T]() == 1 { // a message of any length is then whole elements
		spare = view(buf[len(buf):cap(buf)])
	}
	received, err := c.ep.RecvGrowing(spare, src, tag, func(n int) []byte {
		size = n
		return extend(&longer, n)
	})
	st := Status(received)
	if errors.Is(err, ErrTruncated) {
		err = fmt.Errorf("%d bytes are not a whole number of %v: %w", size, reflect.TypeFor[T](), err)
	}
	return longer[:len(buf)+Count[T](st)], st, err
}
