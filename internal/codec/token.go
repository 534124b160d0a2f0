package codec

import (
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"fmt"
	"reflect"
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
	// gob cannot encode a struct that has no exported field, but decodes an empty one into it.
	for _, example := range [][]byte{
		emptyStruct(base.PkgPath() + "." + base.Name()), emptyStruct("*" + base.String()), gobOf(reflect.New(base).Interface()),
	} {
		if token, ok := names(example); ok {
			tokens.Store(t, token)
			return token, nil
		}
	}
	// A marshaler may refuse its zero value.
	if token, ok := names(gobOf(v)); ok {
		return token, nil
	}
	return nil, fmt.Errorf("an interface holds a %v, which has not been given to gob.Register", t)
}

// gobOf returns a stream of an interface that holds v, or nil.
func gobOf(v any) []byte {
	defer func() { _ = recover() }() // the program's marshaler may never have seen such a value
	var stream bytes.Buffer
	if gob.NewEncoder(&stream).Encode(&v) != nil {
		return nil
	}
	return stream.Bytes()
}

// emptyStruct returns what gobOf would for a struct{} that was registered under that name.
func emptyStruct(name string) []byte {
	counted := func(data string) string {
		if len(data) < 0x80 {
			return string([]byte{byte(len(data))}) + data
		}
		return string(binary.BigEndian.AppendUint32([]byte{0x100 - 4}, uint32(len(data)))) + data
	}
	const (
		anInterface = "\x10\x00"
		definition  = "\xff\x81\x03\x01\x02\xff\x82\x00\x00\x00" // type 65 is a struct with no fields
		value       = "\xff\x82\x01\x00"                         // of type 65, and one byte long
	)
	return []byte(counted(anInterface+counted(name)+definition) + counted(value))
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
