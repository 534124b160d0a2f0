package codec

import (
	"encoding/gob"
	"errors"
	"reflect"
	"slices"
	"testing"
	"time"
)

type tree struct {
	Name     string
	Children []*tree
	Weights  map[string][2]float64
	When     time.Time
	Extra    any
	Keys     map[any]int8
	Padded   []struct {
		A uint8
		B int32
	}
	Nothing []struct{}
	skipped func() `mpiwire:"-"`
}

type leaf struct{ n int }

// picky refuses its zero value, which is otherwise the example of a type.
type picky struct{ text string }

func (p picky) MarshalBinary() ([]byte, error) {
	if p.text == "" {
		return nil, errors.New("empty")
	}
	return []byte(p.text), nil
}

func (p *picky) UnmarshalBinary(data []byte) error {
	p.text = string(data)
	return nil
}

// overriding has a marshaler of its own, beside the one that it embeds.
type overriding struct {
	picky
	live chan int
}

func (overriding) MarshalBinary() ([]byte, error) { return []byte("own"), nil }

func init() {
	gob.Register(leaf{})
	gob.Register(picky{})
	gob.Register([]any{})
}

func encoded(t testing.TB, v any) []byte {
	m, err := Encode(v)
	if err != nil {
		t.Fatal(err)
	}
	defer m.Release()
	return slices.Concat(m.Parts()...)
}

func samples() []tree {
	shared := &tree{Name: "shared", Nothing: make([]struct{}, 3)}
	return []tree{
		{}, {Name: "a", Children: []*tree{shared, nil, shared}, Weights: map[string][2]float64{"w": {1, 2}}, When: time.Unix(5, 0).UTC()},
		{Extra: []any{leaf{1}, picky{"p"}, &leaf{2}, leaf{3}}, Keys: map[any]int8{"k": 1, leaf{}: 2}},
	}
}

func TestSamplesComeBack(t *testing.T) {
	for _, sent := range samples() {
		got := tree{skipped: func() {}}
		if err := Decode(encoded(t, sent), false, &got); err != nil || !reflect.DeepEqual(got, sent) {
			t.Errorf("sent %+v, got %+v, %v", sent, got, err)
		}
	}
}

func TestAMarshalerOfAStructsOwnIsUsed(t *testing.T) {
	var got overriding
	if err := Decode(encoded(t, overriding{live: make(chan int)}), false, &got); err != nil || got.text != "own" {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestAMessageOfAnotherLengthIsRefused(t *testing.T) {
	for _, sent := range samples() {
		whole := encoded(t, sent)
		for length := range len(whole) + 2 {
			if err := Decode(append(whole, 0)[:length], false, new(tree)); (err == nil) != (length == len(whole)) {
				t.Fatalf("%d bytes of %d: %v", length, len(whole), err)
			}
		}
	}
}

// Whatever decodes must be a value that travels again unchanged, in a message of the same length.
func FuzzDecode(f *testing.F) {
	for _, sample := range samples() {
		f.Add(encoded(f, sample))
	}
	f.Add(encoded(f, struct{ Children []struct{ Name *string } }{Children: make([]struct{ Name *string }, 2)}))
	f.Add(encoded(f, map[int16][]float32{1: {2}}))
	f.Fuzz(func(t *testing.T, message []byte) {
		type loop *loop
		for _, p := range []any{new(tree), new(map[int][]float64), new([]any), new(loop), new([2]*int8)} {
			if Decode(message, true, p) != nil {
				continue
			}
			m, err := Encode(p)
			if err != nil {
				continue // a pointer in a key, or a time that its own marshaler refuses
			}
			again := reflect.New(reflect.TypeOf(p).Elem()).Interface()
			if err := Decode(slices.Concat(m.Parts()...), true, again); err != nil || len(encoded(t, again)) != m.Len() {
				t.Errorf("%#v came back as %#v, %v", p, again, err)
			}
		}
	})
}

func BenchmarkSmallStruct(b *testing.B) {
	value := struct {
		Name      string
		ID, Tries int
		Weight    float64
	}{"tile", 7, 1, 0.5}
	for b.Loop() {
		m, _ := Encode(&value)
		if err := Decode(m.Parts()[0], false, &value); err != nil {
			b.Fatal(err)
		}
		m.Release()
	}
}
