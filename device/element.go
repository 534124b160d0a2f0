package device

import (
	"fmt"
	"reflect"
	"strings"
	"sync"

	"github.com/mpiwire/mpiwire/internal/engine"
)

var (
	// numberTerms spares the commonest types a search. Named numbers go by their kind.
	numberTerms = func() (terms [reflect.Complex128 + 1]*engine.Term) {
		for kind := range terms {
			terms[kind] = engine.NewTerm(reflect.Kind(kind).String(), reflect.Kind(kind).String())
		}
		return terms
	}()
	otherTerms sync.Map // reflect.Type to *engine.Term
)

// elementType is equal on ranks whose elements have the same numbers in the same places.
func elementType[T any]() *engine.Term {
	t := reflect.TypeFor[T]()
	if kind := t.Kind(); kind <= reflect.Complex128 {
		return numberTerms[kind]
	}
	term, ok := otherTerms.Load(t)
	if !ok {
		term, _ = otherTerms.LoadOrStore(t, engine.NewTerm(fmt.Sprintf("%v = %s", t, layoutOf(t)), layoutOf(t)))
	}
	return term.(*engine.Term)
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
