package codec

import (
	"encoding/gob"
	"math/big"
	"math/rand/v2"
	"reflect"
	"sync"
	"testing"
	"time"
)

type tree struct {
	Name     string
	Children []*tree
	Weights  map[string][2]float64
	When     time.Time
	Big      *big.Int
}

type box struct {
	List []any
	One  any
}

type left struct{ L int }

type right struct{ R []string }

func samples() []any {
	gob.Register(left{})
	gob.Register(right{})
	gob.Register([]any{})
	return []any{
		0, 7, "", "text", []byte{1, 2}, []float64{1.5}, map[int]left{3: {4}}, left{}, left{5}, right{[]string{"r"}},
		time.Unix(9, 0).UTC(), tree{},
		tree{Name: "a", Children: []*tree{{Big: big.NewInt(-8)}}, Weights: map[string][2]float64{"w": {1, 2}}, When: time.Unix(5, 0).UTC()},
		box{}, box{One: left{1}}, box{List: []any{right{[]string{"x"}}}}, box{List: []any{1}, One: []any{left{2}, right{}}},
		map[string]any{"k": left{6}},
	}
}

func TestMessagesDecodeInAnyOrderWhateverWentBefore(t *testing.T) {
	var sender, receiver Codec
	var all sync.WaitGroup
	values := samples()
	for seed := range uint64(4) {
		all.Go(func() {
			random := rand.New(rand.NewPCG(seed, 1))
			sent, messages := make([]any, 500), make([][]byte, 500)
			for i := range sent {
				var err error
				sent[i] = values[random.IntN(len(values))]
				if messages[i], err = sender.Encode(sent[i]); err != nil {
					t.Error(err)
					return
				}
			}
			for _, i := range random.Perm(len(sent)) {
				if random.IntN(4) == 0 && receiver.Decode(messages[i], new([3]bool)) == nil {
					t.Errorf("%#v went into an array of bools", sent[i])
				}
				for _, c := range []*Codec{&receiver, new(Codec)} {
					got := reflect.New(reflect.TypeOf(sent[i]))
					if err := c.Decode(messages[i], got.Interface()); err != nil || !reflect.DeepEqual(got.Elem().Interface(), sent[i]) {
						t.Errorf("sent %#v, got %#v, %v", sent[i], got.Elem(), err)
					}
				}
			}
		})
	}
	all.Wait()
}

func TestAFailedEncodingSpoilsNoLaterOne(t *testing.T) {
	var c Codec
	for range 3 {
		if _, err := c.Encode(tree{Children: []*tree{nil}}); err == nil {
			t.Error("encoded a nil element")
		}
		var got tree
		message, err := c.Encode(tree{Name: "a"})
		if err != nil || new(Codec).Decode(message, &got) != nil || got.Name != "a" {
			t.Errorf("got %+v, %v", got, err)
		}
	}
}

func FuzzAForeignMessageSpoilsNoLaterOne(f *testing.F) {
	good, _ := new(Codec).Encode(tree{Name: "a"})
	for _, seed := range [][]byte{nil, {0, 0, 0, 0}, {1, 2, 3, 4, 5}, good, good[1:], good[:len(good)-1]} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, foreign []byte) {
		var c Codec
		var got tree
		_ = c.Decode(foreign, new(tree))
		if err := c.Decode(good, &got); err != nil || got.Name != "a" {
			t.Errorf("got %+v, %v", got, err)
		}
	})
}
