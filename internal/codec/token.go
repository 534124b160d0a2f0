package codec

import (
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"fmt"
	"reflect"
	"slices"
	"sync"
)

// The type in an interface is one that the program has given to gob.Register. gob shows its
// registry to nobody, so a token names a type by example: it is a count of pointers, and then a
// gob stream of an interface that holds what they lead to. Only the type of that is used.

// maxPointers is how many pointers may lead to a registered type.
const maxPointers = 16

var (
	tokens     sync.Map // reflect.Type to []byte
	tokenTypes cache[reflect.Type]
)

func baseOf(t reflect.Type) (base reflect.Type, pointers byte) {
	for ; t.Kind() == reflect.Pointer && t.Name() == "" && pointers < maxPointers; pointers++ {
		t = t.Elem()
	}
	return t, pointers
}

func tokenOf(v any) ([]byte, error) {
	t := reflect.TypeOf(v)
	if token, ok := tokens.Load(t); ok {
		return token.([]byte), nil
	}
	base, pointers := baseOf(t)
	names := func(example []byte) ([]byte, bool) {
		token := append([]byte{pointers}, example...)
		named, _ := typeOfToken(token)
		return token, named == t
	}
	// These are the names that gob.Register gives. Only gob knows one from RegisterName.
	for _, example := range [][]byte{
		outlineAs(base.PkgPath()+"."+base.Name(), base), outlineAs("*"+base.String(), base), outlineAs(base.String(), base),
		gobOf(reflect.New(base).Interface()),
	} {
		if token, ok := names(example); ok {
			tokens.Store(t, token)
			return token, nil
		}
	}
	// A marshaler may refuse its zero value. gob sees no other real value, since it would follow a cycle for ever.
	if isMarshaler(kindOf(base)) {
		if token, ok := names(gobOf(v)); ok {
			return token, nil
		}
	}
	return nil, fmt.Errorf("an interface holds a %v, which has not been given to gob.Register", t)
}

// gobOf returns a stream of an interface that holds v, or nil.
func gobOf(v any) []byte { return bytes.Join(gobMessages(&v), nil) }

// messageList keeps each write apart. gob makes one for each message.
type messageList [][]byte

func (l *messageList) Write(message []byte) (int, error) {
	*l = append(*l, bytes.Clone(message))
	return len(message), nil
}

// gobMessages returns the definitions of v's types and then v itself, or nil.
func gobMessages(v any) [][]byte {
	defer func() { _ = recover() }() // the program's marshaler may never have seen such a value
	var messages messageList
	if gob.NewEncoder(&messages).Encode(v) != nil {
		return nil
	}
	return messages
}

// outline returns t without its pointers and its structs' fields. gob cannot encode a nil element, nor
// a struct that has no exported field, but it does decode the outline's zero value into a t.
func outline(t reflect.Type, depth int) reflect.Type {
	if depth > maxPointers {
		return t
	}
	switch kindOf(t) {
	case reflect.Struct:
		return reflect.TypeFor[struct{}]()
	case reflect.Pointer:
		return outline(t.Elem(), depth+1)
	case reflect.Slice:
		return reflect.SliceOf(outline(t.Elem(), depth+1))
	case reflect.Array:
		return reflect.ArrayOf(t.Len(), outline(t.Elem(), depth+1))
	case reflect.Map:
		if key := outline(t.Key(), depth+1); key.Comparable() {
			return reflect.MapOf(key, outline(t.Elem(), depth+1))
		}
	}
	return t
}

// outlineAs returns what gobOf would for t's outline if that were registered under the name, or nil.
func outlineAs(name string, t reflect.Type) []byte {
	messages := gobMessages(reflect.New(outline(t, 0)).Interface())
	if len(messages) < 2 {
		return nil
	}
	// In an interface, the first definition follows the name, and a length follows the value's type number.
	const anInterface = "\x10\x00"
	last := len(messages) - 1
	_, definition := cutGobNumber(messages[0])
	_, value := cutGobNumber(messages[last])
	typeNumber, value := cutGobNumber(value)
	messages[0] = gobCounted([]byte(anInterface), gobCounted([]byte(name)), definition)
	messages[last] = gobCounted(typeNumber, gobCounted(value))
	return bytes.Join(messages, nil)
}

// In gob, a number below 128 is one byte. Any other is its negated length, and then big-endian.
func cutGobNumber(data []byte) (number, rest []byte) {
	length := 1 + max(-int(int8(data[0])), 0)
	return data[:length], data[length:]
}

func gobCounted(parts ...[]byte) []byte {
	data := slices.Concat(parts...)
	if len(data) < 0x80 {
		return append([]byte{byte(len(data))}, data...)
	}
	return append(binary.BigEndian.AppendUint32([]byte{0x100 - 4}, uint32(len(data))), data...)
}

func typeOfToken(token []byte) (reflect.Type, error) {
	return tokenTypes.get(token, func() (t reflect.Type, err error) {
		if len(token) == 0 || token[0] > maxPointers {
			return nil, errMalformed
		}
		defer func() {
			if recover() != nil { // likewise
				t, err = nil, errMalformed
			}
		}()
		var example any
		if err := gob.NewDecoder(bytes.NewReader(token[1:])).Decode(&example); err != nil {
			return nil, fmt.Errorf("the type in an interface is not one that this rank has given to gob.Register: %w", err)
		}
		if example == nil {
			return nil, errMalformed
		}
		t, _ = baseOf(reflect.TypeOf(example))
		for range token[0] {
			t = reflect.PointerTo(t)
		}
		return t, nil
	})
}
