package device

import (
	"fmt"
	"reflect"
	"strings"
	"sync"

	"github.com/mpiwire/mpiwire/internal/proto"
)

var (
	// numberTerms spares the commonest types a search. Named numbers go by their kind.
	numberTerms = func() (terms [reflect.Complex128 + 1]*proto.Term) {
		for kind := range terms {
			terms[kind] = proto.NewTerm(reflect.Kind(kind).String(), reflect.Kind(kind).String())
		}
		return terms
	}()
	otherTerms sync.Map // reflect.Type to *proto.Term
)

// elementType is equal on ranks whose elements have the same numbers in the same places.
func elementType[T any]() *proto.Term {
	t := reflect.TypeFor[T]()
	if kind := t.Kind(); kind <= reflect.Complex128 {
		return numberTerms[kind]
	}
	term, ok := otherTerms.Load(t)
	if !ok {
		term, _ = otherTerms.LoadOrStore(t, proto.NewTerm(fmt.Sprintf("%v = %s", t, layoutOf(t)), layoutOf(t)))
	}
	return term.(*proto.Term)
}

// layoutOf spells a type without its names, from which Go's offsets follow.
func layoutOf(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Array:
		if t.Len() == 0 {
			return fmt.Sprintf("[0]align%d", t.Align()) // its element may hold pointers, and recur
		}
		return fmt.Sprintf("[%d]%s", t.Len(), layoutOf(t.Elem()))
	case reflect.Struct:
		fields := make([]string, t.NumField())
		for i := range fields {
			fields[i] = layoutOf(t.Field(i).Type)
		}
		return "{" + strings.Join(fields, ", ") + "}"
	}
	return t.Kind().String()
}
