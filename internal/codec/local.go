package codec

import (
	"reflect"
	"sync"
	"sync/atomic"
	"unsafe"
)

// localType is what this process has worked out about one of its types.
type localType struct {
	*shape
	schema   []byte // with its length in front
	decoders decoderCache
}

var localTypes sync.Map // reflect.Type to *localType

func localTypeOf(t reflect.Type) *localType {
	known, ok := localTypes.Load(t)
	if !ok {
		s := newShape(t)
		known, _ = localTypes.LoadOrStore(t, &localType{shape: s, schema: schemaOf(s)})
	}
	return known.(*localType)
}

// recent is a faster way to localTypes, by the type word of an interface that holds a value or a pointer to one.
var recent [256]atomic.Pointer[operand]

type operand struct {
	word    unsafe.Pointer
	pointer bool
	*localType
}

// words returns the two words of an interface.
func words(v any) (typ, data unsafe.Pointer) {
	both := (*[2]unsafe.Pointer)(unsafe.Pointer(&v))
	return both[0], both[1]
}

// locate returns the type and the address of v or, if that is a pointer, of what it points to.
func locate(v any) (*localType, unsafe.Pointer) {
	word, data := words(v)
	slot := &recent[uintptr(word)/32%uintptr(len(recent))]
	o := slot.Load()
	if o == nil || o.word != word {
		t := reflect.TypeOf(v)
		if o = (&operand{word: word, pointer: t.Kind() == reflect.Pointer}); o.pointer {
			t = t.Elem()
		}
		o.localType = localTypeOf(t)
		slot.Store(o)
	}
	if !o.pointer {
		data = contents(v, o.shape)
	}
	return o.localType, data
}

// contents returns the address of what an interface holds. That may be read-only, or the
// interface's own word, so a value that might be either written or so small is copied.
func contents(v any, s *shape) unsafe.Pointer {
	if s.marshals || s.size == unsafe.Sizeof(uintptr(0)) && !s.flat {
		copied := reflect.New(s.typ)
		copied.Elem().Set(reflect.ValueOf(v))
		return copied.UnsafePointer()
	}
	_, data := words(v)
	return data
}
