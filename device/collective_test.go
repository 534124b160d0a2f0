package device_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/mpiwire/mpiwire/device"
	"github.com/mpiwire/mpiwire/device/devicetest"
)

// everyShape runs f on 1 to 9 ranks: in shared memory, over TCP, on hosts of consecutive ranks,
// and on hosts whose ranks are interleaved.
func everyShape(t *testing.T, f func(*testing.T, *device.Comm)) {
	for n := 1; n <= 9; n++ {
		for _, group := range slices.Compact([]int{1, min(n, 3), n}) {
			t.Run(fmt.Sprintf("%d ranks in groups of %d", n, group), func(t *testing.T) {
				devicetest.Run(t, n, func(t *testing.T, c *device.Comm) {
					f(t, c)
					if 1 < group && group < n {
						shuffled, err := c.Split(0, c.Rank()%group)
						ok(t, err)
						f(t, shuffled)
					}
				}, devicetest.ShmGroup(group), patient)
			})
		}
	}
}

// numbers is the same on every rank that asks.
func numbers(seed, length int) []int64 {
	rng, list := rand.New(rand.NewPCG(1, uint64(seed))), make([]int64, length)
	for i := range list {
		list[i] = rng.Int64N(2001) - 1000
	}
	return list
}

func same[T comparable](t *testing.T, got, want []T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("got %d elements that differ from the %d wanted", len(got), len(want))
	}
}

var lengths = []int{0, 1, 300, 9001}

func TestBcast(t *testing.T) {
	everyShape(t, func(t *testing.T, c *device.Comm) {
		for i, length := range append(lengths, 70_001) {
			root := (i + 1) % c.Size()
			buf := numbers(c.Rank(), length)
			ok(t, c.Bcast(device.Bytes(buf), root))
			same(t, buf, numbers(root, length))
		}
	})
}

// affine is x → ax+b. Composing them is associative, and not commutative.
type affine struct{ a, b int64 }

func compose(f, g affine) affine { return affine{f.a * g.a, g.a*f.b + g.b} }

// checkReduction compares Allreduce and Reduce, in and out of place, with a fold in rank order.
func checkReduction[T comparable](t *testing.T, c *device.Comm, round int, input func(rank int) []T, f func(a, b T) T,
	all func(send, recv []T) error, one func(send, recv []T, root int) error,
) {
	t.Helper()
	want := input(0)
	for rank := 1; rank < c.Size(); rank++ {
		for i, x := range input(rank) {
			want[i] = f(want[i], x)
		}
	}
	root, send, recv := round%c.Size(), input(c.Rank()), make([]T, len(want))
	ok(t, all(send, recv))
	same(t, recv, want)
	if clear(recv); c.Rank() != root {
		recv = nil
	} else if round%2 == 0 {
		recv = send
	}
	ok(t, one(send, recv, root))
	if c.Rank() == root {
		same(t, recv, want)
		send = input(root)
	}
	ok(t, all(send, send))
	same(t, send, want)
}

func TestReductions(t *testing.T) {
	operators := map[device.Op]func(a, b int64) int64{
		device.Sum: func(a, b int64) int64 { return a + b }, device.Prod: func(a, b int64) int64 { return a * b },
		device.Min: func(a, b int64) int64 { return min(a, b) }, device.Max: func(a, b int64) int64 { return max(a, b) },
	}
	everyShape(t, func(t *testing.T, c *device.Comm) {
		for round, length := range append(lengths, 5, 20, 70_001) {
			op := device.Sum + device.Op((round+c.Size())%4)
			checkReduction(t, c, round, func(rank int) []int64 { return numbers(rank, length) }, operators[op],
				func(send, recv []int64) error { return device.Allreduce(c, send, recv, op) },
				func(send, recv []int64, root int) error { return device.Reduce(c, send, recv, op, root) })
			checkReduction(t, c, round+1, func(rank int) []affine {
				maps := make([]affine, length/2+length%2)
				for i, x := range numbers(rank, len(maps)) {
					maps[i] = affine{x | 1, x + int64(i)}
				}
				return maps
			}, compose,
				func(send, recv []affine) error { return device.AllreduceFunc(c, send, recv, compose) },
				func(send, recv []affine, root int) error { return device.ReduceFunc(c, send, recv, compose, root) })
		}
	})
}

func TestAllreduceGivesTheSameBits(t *testing.T) {
	everyShape(t, func(t *testing.T, c *device.Comm) {
		for _, length := range []int{50, 5000} {
			var send []float64
			for _, x := range numbers(c.Rank(), length) {
				send = append(send, math.Sin(float64(x))*math.Pow(10, float64(x%12)))
			}
			first, again := make([]float64, length), make([]float64, length)
			ok(t, device.Allreduce(c, send, first, device.Sum))
			ok(t, device.Allreduce(c, send, again, device.Sum))
			ok(t, c.Bcast(device.Bytes(again), c.Size()-1))
			same(t, first, again)
		}
	})
}

func TestSelfSizingCollectives(t *testing.T) {
	everyShape(t, func(t *testing.T, c *device.Comm) {
		for round := range 4 {
			part := func(from, to int) []int64 {
				sizes := []int{0, 3, 256, 257, 9000, 40_000}
				return numbers(from*16+to, sizes[(from*5+to*3+round)%len(sizes)]*min(round, 1))
			}
			collected := func(to int) (all []int64, counts []int) {
				all = []int64{7}
				for from := range c.Size() {
					all, counts = append(all, part(from, to)...), append(counts, len(part(from, to)))
				}
				return all, counts
			}
			check := func(to int) func([]int64, []int, error) {
				return func(all []int64, counts []int, err error) {
					t.Helper()
					ok(t, err)
					wantAll, wantCounts := collected(max(to, 0))
					if to < 0 {
						wantAll, wantCounts = []int64{7}, nil
					}
					same(t, all, wantAll)
					same(t, counts, wantCounts)
				}
			}
			// In odd rounds the parts lie where the result will go.
			room := make([]int64, 1, 1+round%2*400_000)
			room[0] = 7
			lay := func(count int) (parts [][]int64) {
				free := room[1:]
				for to := range count {
					free = append(free[len(free):], part(c.Rank(), to)...)
					parts = append(parts, free)
				}
				return parts
			}
			root := round * 2 % c.Size()
			check(min(0, -(c.Rank() ^ root)))(device.Gather(c, room, lay(1)[0], root))
			check(0)(device.Allgather(c, room, lay(1)[0]))
			check(c.Rank())(device.Alltoall(c, room, lay(c.Size())))
			mine, err := device.Scatter(c, room, lay(c.Size()), root)
			ok(t, err)
			same(t, mine, append([]int64{7}, part(root, c.Rank())...))
		}
	})
}

// Past 8 ranks, and past 64, small parts take a further hop.
func TestAlltoallOnManyRanks(t *testing.T) {
	for _, n := range []int{16, 21, 67} {
		devicetest.Run(t, n, func(t *testing.T, c *device.Comm) {
			part := func(from, to int) []int64 {
				if from == 3 && to%5 == 0 {
					return numbers(to, 256+to%2) // the longest that is forwarded, and one more
				}
				return numbers(from*n+to, (from+2*to)%4)
			}
			var parts [][]int64
			var want []int64
			var wantCounts []int
			for other := range n {
				theirs := part(other, c.Rank())
				parts, want, wantCounts = append(parts, part(c.Rank(), other)), append(want, theirs...), append(wantCounts, len(theirs))
			}
			all, counts, err := device.Alltoall(c, nil, parts)
			ok(t, err)
			same(t, all, want)
			same(t, counts, wantCounts)
		}, patient)
	}
}

func TestBarrierHoldsEveryRank(t *testing.T) {
	var mu sync.Mutex
	arrivals := map[string]int{}
	everyShape(t, func(t *testing.T, c *device.Comm) {
		job := t.Name()[:len(t.Name())-1]
		mu.Lock()
		arrivals[job]++
		mu.Unlock()
		ok(t, c.Barrier())
		mu.Lock()
		arrived := arrivals[job]
		mu.Unlock()
		equal(t, arrived%c.Size(), 0)
		ok(t, c.Barrier())
	})
}

func TestRanksThatDisagreeGetAnError(t *testing.T) {
	calls := map[string]func(c *device.Comm, buf []int64) error{
		"Bcast":     func(c *device.Comm, buf []int64) error { return c.Bcast(device.Bytes(buf), 0) },
		"Reduce":    func(c *device.Comm, buf []int64) error { return device.Reduce(c, buf, buf, device.Sum, 0) },
		"Allreduce": func(c *device.Comm, buf []int64) error { return device.Allreduce(c, buf, buf, device.Sum) },
	}
	for name, call := range calls {
		for _, n := range []int{2, 5} {
			devicetest.Run(t, n, func(t *testing.T, c *device.Comm) {
				for _, lengths := range [][2]int{{2, 1}, {0, 1}, {1, 50_000}, {50_000, 1}, {50_000, 50_001}} {
					own, err := c.Dup()
					ok(t, err)
					odd := c.Rank() == n-1
					buf := make([]int64, lengths[0])
					if odd {
						buf = make([]int64, lengths[1])
					}
					err = call(own, buf)
					if mustKnow := name == "Allreduce" || name == "Bcast" && odd || name == "Reduce" && c.Rank() == 0; mustKnow && err == nil {
						t.Fatalf("%s of %v succeeded", name, lengths)
					}
					equal(t, own.Barrier() != nil, true)
				}
			}, devicetest.ShmGroup(2), patient)
		}
	}
}

func TestSumsOfFloatsAtEveryShortLength(t *testing.T) {
	devicetest.Run(t, 2, func(t *testing.T, c *device.Comm) {
		for length := range 40 {
			values, want := make([]float64, length+2), make([]float64, length+2)
			for i := 1; i <= length; i++ {
				values[i], want[i] = float64(i*(1+c.Rank()))/4, float64(3*i)/4
			}
			ok(t, device.Allreduce(c, values[1:length+1], values[1:length+1], device.Sum))
			same(t, values, want)
		}
	})
}

func TestAMistakeOnOneRankReleasesTheOthers(t *testing.T) {
	for name, mistake := range map[string]func(c *device.Comm) error{
		"bad root":         func(c *device.Comm) error { return c.Bcast(nil, 9) },
		"bad operator":     func(c *device.Comm) error { return device.Allreduce(c, []int{1}, []int{1}, 0) },
		"another operator": func(c *device.Comm) error { return device.Allreduce(c, []int{1}, []int{1}, device.Max) },
		"another type":     func(c *device.Comm) error { return device.Allreduce(c, []float64{1}, []float64{1}, device.Sum) },
		"another call":     (*device.Comm).Barrier,
		"unequal buffers": func(c *device.Comm) error {
			return device.AllreduceFunc(c, []int{1}, nil, func(a, _ int) int { return a })
		},
	} {
		devicetest.Run(t, 3, func(t *testing.T, c *device.Comm) {
			call := func(c *device.Comm) error { return device.Allreduce(c, []int{1}, []int{1}, device.Sum) }
			if c.Rank() == 1 {
				call = mistake
			}
			if call(c) == nil {
				t.Errorf("%s: no error", name)
			}
		}, patient)
	}
}

func TestOverlappingCollectivesPointToDup(t *testing.T) {
	devicetest.Run(t, 2, func(t *testing.T, c *device.Comm) {
		var inner error
		_ = device.AllreduceFunc(c, []int{1}, []int{1}, func(a, _ int) int {
			inner = c.Barrier()
			return a
		})
		if inner != nil { // the other rank's mistake may end the outer call first
			is(t, inner, device.ErrInvalid)
		}
		equal(t, c.Barrier() != nil, true)
	})
}

func TestSplit(t *testing.T) {
	devicetest.Run(t, 7, func(t *testing.T, c *device.Comm) {
		part, err := c.Split(c.Rank()%3-1, -c.Rank())
		ok(t, err)
		equal(t, part == nil, c.Rank()%3 == 0)
		if part != nil {
			members, _, err := device.Allgather(part, nil, []int{c.Rank()})
			ok(t, err)
			same(t, members, []int{3 + c.Rank()%3, c.Rank() % 3})
			st, err := part.Sendrecv(nil, 1-part.Rank(), 0, nil, device.AnySource, 0)
			ok(t, err)
			equal(t, st.Source, 1-part.Rank())
			part.Free()
			is(t, part.Send(nil, 0, 0), device.ErrInvalid)
			is(t, part.Barrier(), device.ErrInvalid)
		}
		host, err := c.SplitHost()
		ok(t, err)
		equal(t, [2]int{host.Rank(), host.Size()}, [2]int{c.Rank() % 3, min(3, 7-c.Rank()/3*3)})
	}, devicetest.ShmGroup(3))
}
