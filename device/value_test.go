package device_test

import (
	"crypto/x509"
	"encoding/gob"
	"errors"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"
	"unsafe"

	"github.com/mpiwire/mpiwire/device"
	"github.com/mpiwire/mpiwire/device/devicetest"
)

type (
	header  struct{ ID int }
	secret  struct{ x, y int8 }
	label   string
	stamped struct {
		time.Time // its marshaler is promoted, and knows nothing of Note
		Note      string
	}
	link struct {
		next *link
		n    int
	}
	everything struct {
		header
		*link
		stamped
		zero     *int
		empty    []string
		none     map[int]bool
		negative float64
		big      *big.Int
		address  netip.Addr
		shape    fmt.Stringer
		boxes    []any
		callback func()
		lock     sync.Mutex
	}
)

func (l label) String() string { return string(l) }

func init() {
	gob.Register(secret{})
	gob.Register(label(""))
	gob.Register(&link{})
	gob.Register(time.Time{})
	gob.RegisterName("another name", header{})
}

// travel sends v from rank 0 to the last rank, and returns the errors at both ends.
func travel(t *testing.T, v, p any) (sendErr, recvErr error) {
	t.Helper()
	devicetest.Run(t, 2, func(_ *testing.T, c *device.Comm) {
		if c.Rank() == 0 {
			sendErr = c.SendValue(v, 1, 0)
		} else {
			_, recvErr = c.RecvValue(p, 0, 0)
		}
	}, patient)
	return sendErr, recvErr
}

func TestAValueArrivesWhole(t *testing.T) {
	build := func() *everything {
		return &everything{
			header: header{7}, link: &link{&link{n: 2}, 1}, stamped: stamped{time.Unix(5, 6).UTC(), "note"},
			zero: new(int), empty: []string{}, negative: math.Copysign(0, -1), big: big.NewInt(-8),
			address: netip.MustParseAddr("192.0.2.1"), shape: label("round"),
			boxes: []any{nil, 1, secret{1, 2}, &secret{3, 4}, link{n: 5}, (*link)(nil), header{6}, []byte{}, time.Unix(9, 0).UTC(), 2},
		}
	}
	everyLayout(t, func(t *testing.T, c *device.Comm) {
		ok(t, c.SendValue(build(), (c.Rank()+1)%c.Size(), 0))
		received, broadcast := new(everything), &everything{none: map[int]bool{1: true}}
		ok(t, errOf(c.RecvValue(received, device.AnySource, 0)))
		if c.Rank() == 0 {
			broadcast = build()
		}
		ok(t, c.BcastValue(broadcast, 0))
		for _, got := range []*everything{received, broadcast} {
			if !reflect.DeepEqual(got, build()) || !math.Signbit(got.negative) {
				t.Errorf("got %+v", got)
			}
		}
	})
}

// counter's marshaler writes to it, and gauge's cannot take a zero value.
type (
	counter struct {
		mu sync.Mutex
		n  byte
	}
	gauge struct{ level *byte }
	pair  [2]*link
)

func (c *counter) GobEncode() ([]byte, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return []byte{c.n}, nil
}
func (c *counter) GobDecode(data []byte) error     { c.n = data[0]; return nil }
func (g gauge) MarshalBinary() ([]byte, error)     { return []byte{*g.level}, nil }
func (g *gauge) UnmarshalBinary(data []byte) error { g.level = &data[0]; return nil }

func TestAwkwardMarshalersAndRegisteredTypesTravel(t *testing.T) {
	type (
		secrets []secret
		holder  struct {
			Counters [2]counter
			Gauges   [2]gauge
			OID      x509.OID
			Boxes    []any
		}
	)
	for _, example := range []any{counter{}, gauge{}, pair{}, secrets{}, map[secret][]*secret{}} {
		gob.Register(example)
	}
	// The compiler puts a constant value that becomes an interface in read-only memory.
	for _, v := range []any{
		holder{Counters: [2]counter{{n: 1}, {n: 2}}},
		holder{Gauges: [2]gauge{{new(byte(3))}}},
		holder{Boxes: []any{counter{n: 4}, gauge{new(byte(5))}, pair{{n: 6}}, secrets{{7, 8}}, map[secret][]*secret{{9, 1}: {nil}}}},
	} {
		got := new(holder)
		sendErr, recvErr := travel(t, v, got)
		ok(t, errors.Join(sendErr, recvErr))
		equal(t, reflect.DeepEqual(reflect.ValueOf(got).Elem().Interface(), v), true)
	}
	ring := &link{}
	ring.next = ring
	sendErr, _ := travel(t, []any{pair{ring, ring}}, new([]any))
	contains(t, sendErr, "a cycle cannot travel")
}

func TestWhatCannotTravelIsNamedAtTheSender(t *testing.T) {
	type unregistered struct{ N int }
	type list []list
	ring, nest, table, held := &link{}, list{nil}, map[string]any{}, new(everything)
	ring.next, nest[0], table["self"] = &link{next: ring}, nest, table
	held.lock.Lock()
	gob.Register(table)
	for want, v := range map[string]any{
		"at .callback: a func() that is in use":                       &everything{callback: func() {}},
		"at [1].C: a chan int that is in use":                         []struct{ C chan int }{{}, {make(chan int)}},
		"at .P: a unsafe.Pointer that is in use":                      struct{ P unsafe.Pointer }{unsafe.Pointer(ring)},
		"at .lock: a sync.Mutex that is in use":                       held,
		"at .next.next.next: a cycle":                                 ring,
		"[0][0]: a cycle":                                             nest,
		"at [self]: a cycle":                                          table,
		"a map's key that holds a pointer":                            map[*int]bool{new(int): true},
		"at .boxes[0]: an interface holds a device_test.unregistered": &everything{boxes: []any{unregistered{}}},
	} {
		err, _ := travel(t, v, new(int))
		is(t, err, device.ErrInvalid)
		contains(t, err, want)
	}
}

func TestAReceiverOfAnotherType(t *testing.T) {
	type (
		ab     struct{ A, B int }
		ac     struct{ A, C int }
		hidden struct {
			A    int
			B    int      `mpiwire:"-"`
			Done chan int `mpiwire:"-"`
		}
		wider struct {
			C string
			B *int8
			A int64
		}
	)
	two := int8(2)
	for _, c := range []struct {
		sent, want any
		fault      string
	}{
		{ab{1, 2}, wider{A: 1, B: &two}, ""},
		{[]*ab{{1, 2}, nil}, []ab{{1, 2}, {}}, ""},
		{hidden{1, 2, make(chan int)}, ac{1, 0}, ""},
		{[]float32{0.5}, []float64{0.5}, ""},
		{ab{1, 2}, ac{}, "at .B: a device_test.ac has no such field"},
		{ab{1, 0}, hidden{}, "at .B: a device_test.hidden has no such field"},
		{map[int][]ab{}, map[int][]ac(nil), "at [][].B"},
		{ab{1, 200}, wider{}, "at .B: a int8 cannot hold 200"},
		{0.1, float32(0), "cannot hold 0.1"},
		{int64(1), 0.0, "a int64 was sent, which does not fit a float64"},
		{-1, uint(0), "does not fit"},
		{[3]int{}, [2]int{}, "does not fit"},
	} {
		p := reflect.New(reflect.TypeOf(c.want))
		sendErr, err := travel(t, c.sent, p.Interface())
		if ok(t, sendErr); c.fault == "" {
			ok(t, err)
		} else {
			is(t, err, device.ErrInvalid)
			contains(t, err, c.fault)
		}
		if !reflect.DeepEqual(p.Elem().Interface(), c.want) {
			t.Errorf("sent %+v, got %+v", c.sent, p.Elem())
		}
	}
}

func TestLongListsAndSharedPointersTravel(t *testing.T) {
	type fork struct{ left, right *fork }
	var sent, got struct {
		list *link
		dag  *fork
	}
	for n := range 100_000 {
		sent.list = &link{sent.list, n}
	}
	for range 100 { // 2^100 paths
		sent.dag = &fork{sent.dag, sent.dag}
	}
	sendErr, recvErr := travel(t, &sent, &got)
	ok(t, sendErr)
	ok(t, recvErr)
	equal(t, reflect.DeepEqual(got, sent), true)
	equal(t, got.dag.left, got.dag.right)
}

func TestALargeValueTakesAtMostTwiceItsSize(t *testing.T) {
	const size = 32 * mib
	type value struct {
		Numbers []float64
		Rows    [][]int32
		Text    string
	}
	rows := make([][]int32, size/(4*kib))
	for i := range rows {
		rows[i] = make([]int32, kib)
	}
	// The limits count both ranks, and the value that arrives.
	for limit, sent := range map[float64]value{1.1: {Numbers: make([]float64, size/8)}, 1.2: {Text: strings.Repeat("x", size)}, 3.2: {Rows: rows}} {
		var got value
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := travel(t, &sent, &got)
		runtime.ReadMemStats(&after)
		ok(t, err)
		if taken := float64(after.TotalAlloc-before.TotalAlloc) / size; taken > limit || !reflect.DeepEqual(got, sent) {
			t.Errorf("it took %.2f times its size, want %v", taken, limit)
		}
	}
}

var leafTypes = []any{
	false, 0, int8(0), int16(0), int32(0), uint8(0), uint16(0), uint64(0), uintptr(0), float32(0), 0.0, complex64(0), 0i,
	"", label(""), secret{}, struct{}{},
}

func randomType(rng *rand.Rand, depth int) reflect.Type {
	choice := rng.IntN(8)
	if depth == 0 {
		choice = 0
	}
	switch choice {
	case 1:
		return reflect.PointerTo(randomType(rng, depth-1))
	case 2:
		return reflect.SliceOf(randomType(rng, depth-1))
	case 3:
		return reflect.ArrayOf(rng.IntN(4), randomType(rng, depth-1))
	case 4:
		return reflect.MapOf(reflect.TypeOf([]any{0, "", secret{}, [2]uint8{}}[rng.IntN(4)]), randomType(rng, depth-1))
	case 5, 6:
		fields := make([]reflect.StructField, rng.IntN(5))
		for i := range fields {
			if fields[i] = (reflect.StructField{Name: fmt.Sprint("F", i), Type: randomType(rng, depth-1)}); rng.IntN(2) == 0 {
				fields[i].Name, fields[i].PkgPath = fmt.Sprint("f", i), "device_test"
			}
		}
		return reflect.StructOf(fields)
	case 7:
		return reflect.TypeOf([]any{link{}, []any{}, time.Time{}}[rng.IntN(3)])
	}
	return reflect.TypeOf(leafTypes[rng.IntN(len(leafTypes))])
}

func writable(v reflect.Value) reflect.Value {
	return reflect.NewAt(v.Type(), v.Addr().UnsafePointer()).Elem()
}

// fill makes v random. Its numbers have any bits, those of NaNs too.
func fill(rng *rand.Rand, v reflect.Value) {
	v = writable(v)
	switch kind := v.Kind(); {
	case rng.IntN(5) == 0:
	case v.Type() == reflect.TypeFor[time.Time]():
		v.Set(reflect.ValueOf(time.Unix(rng.Int64N(1e9), 0).UTC()))
	case kind == reflect.Bool:
		v.SetBool(true)
	case kind <= reflect.Complex128:
		for i, memory := 0, bitsOf(v); i < len(memory); i++ {
			memory[i] = []byte{0, 0x80, 0xff, byte(rng.Uint32())}[rng.IntN(4)]
		}
	case kind == reflect.String:
		v.SetString(strings.Repeat("\xffé", []int{1, 3, 50, 15_000}[rng.IntN(4)]))
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(rng, v.Elem())
	case kind == reflect.Interface:
		inner := reflect.New(reflect.TypeOf(leafTypes[rng.IntN(len(leafTypes)-1)])).Elem()
		fill(rng, inner)
		v.Set(inner)
	case kind == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		for range rng.IntN(4) {
			key, elem := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
			fill(rng, key)
			fill(rng, elem)
			v.SetMapIndex(key, elem)
		}
	case kind == reflect.Struct:
		for i := range v.NumField() {
			fill(rng, v.Field(i))
		}
	default:
		if length := rng.IntN(4); kind == reflect.Slice {
			if length == 3 && v.Type().Elem().Kind() <= reflect.Complex128 {
				length = rng.IntN(50_000)
			}
			v.Set(reflect.MakeSlice(v.Type(), length, length))
		}
		for i := range v.Len() {
			fill(rng, v.Index(i))
		}
	}
}

func bitsOf(v reflect.Value) []byte {
	return unsafe.Slice((*byte)(v.Addr().UnsafePointer()), v.Type().Size())
}

func addressable(v reflect.Value) reflect.Value {
	if v.CanAddr() {
		return writable(v)
	}
	copied := reflect.New(v.Type()).Elem()
	copied.Set(v)
	return copied
}

// identical is DeepEqual, but compares numbers by their bits.
func identical(a, b reflect.Value) bool {
	if !a.IsValid() || !b.IsValid() || a.Type() != b.Type() {
		return !a.IsValid() && !b.IsValid()
	}
	a, b = addressable(a), addressable(b)
	result := true
	switch kind := a.Kind(); {
	case kind <= reflect.Complex128:
		return string(bitsOf(a)) == string(bitsOf(b))
	case kind == reflect.String:
		return a.Equal(b)
	case kind == reflect.Pointer || kind == reflect.Interface:
		return identical(a.Elem(), b.Elem())
	case kind == reflect.Struct:
		for i := range a.NumField() {
			result = result && identical(a.Field(i), b.Field(i))
		}
	case a.Len() != b.Len() || kind != reflect.Array && a.IsNil() != b.IsNil():
		return false
	case kind == reflect.Map:
		for key, elem := range a.Seq2() {
			result = result && identical(elem, b.MapIndex(key))
		}
	default:
		for i := range a.Len() {
			result = result && identical(a.Index(i), b.Index(i))
		}
	}
	return result
}

func TestRandomValuesOfRandomTypesArriveWithTheSameBits(t *testing.T) {
	everyLayout(t, func(t *testing.T, c *device.Comm) {
		for seed := range uint64(400) {
			rng := rand.New(rand.NewPCG(seed, 5))
			typ := randomType(rng, 1+int(seed%4))
			sent, received, broadcast := reflect.New(typ), reflect.New(typ), reflect.New(typ)
			fill(rng, sent.Elem())
			fill(rng, received.Elem())
			v := sent.Interface()
			if seed%2 == 0 && typ.Kind() != reflect.Pointer {
				v = sent.Elem().Interface()
			}
			var sending sync.WaitGroup
			sending.Go(func() { ok(t, c.SendValue(v, (c.Rank()+1)%c.Size(), 0)) })
			ok(t, errOf(c.RecvValue(received.Interface(), device.AnySource, 0)))
			sending.Wait()
			root := int(seed) % c.Size()
			if c.Rank() == root {
				broadcast = sent
			}
			ok(t, c.BcastValue(broadcast.Interface(), root))
			if !identical(sent, received) || !identical(sent, broadcast) {
				t.Fatalf("seed %d: a %v has changed", seed, typ)
			}
		}
	})
}
