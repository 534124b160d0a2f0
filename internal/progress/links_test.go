package progress

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/valyala/bytebufferpool"
	"golang.org/x/sys/unix"

	"github.com/mpiwire/mpiwire/internal/proto"
	"github.com/mpiwire/mpiwire/internal/testhost"
	"github.com/mpiwire/mpiwire/shmq"
	"github.com/mpiwire/mpiwire/sock"
)

func newEngine(t testing.TB, rank int, shared []bool) *Engine {
	e, err := New(Config{Rank: rank, Shared: shared, Dial: func(int) {}, InProcess: true})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { e.Close(proto.ErrFinalized) })
	return e
}

func socketPair(t testing.TB) [2]int {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		t.Fatal(err)
	}
	return fds
}

func TestAWaiterSleepsWhereverTheStreamStalls(t *testing.T) {
	const eagerOf1000 = 1<<24 | 1000
	stream := append(binary.LittleEndian.AppendUint32(nil, eagerOf1000), make([]byte, 12+1000)...)
	for _, cut := range []int{0, 7, 16, 116} {
		e, fds := newEngine(t, 0, make([]bool, 2)), socketPair(t)
		e.Attach(1, sock.Open(fds[0], new(bytebufferpool.Pool)), proto.Direct)
		_, _ = unix.Write(fds[1], stream[:cut])
		go func() {
			if !testhost.Eventually(func() bool { return e.Activity().Blocked }) {
				t.Errorf("it spins after %d bytes", cut)
			}
			_, _ = unix.Write(fds[1], stream[cut:])
			_ = unix.Close(fds[1])
		}()
		world := e.World()
		if st, err := world.Recv(make([]byte, 1000), 1, 0); err != nil || st.Len != 1000 {
			t.Errorf("after %d bytes: %v, %v", cut, st, err)
		}
	}
}

// star links rank 0 to each of the others by a ring.
func star(t testing.TB, size int) (ranks []Comm) {
	for rank := range size {
		ranks = append(ranks, newEngine(t, rank, slices.Repeat([]bool{true}, size)).World())
	}
	for rank := 1; rank < size; rank++ {
		segment, err := shmq.NewSegment(size)
		for side, fd := range socketPair(t) {
			var ring *shmq.Link
			if err == nil {
				ring, err = shmq.Open(segment, fd, side == 0)
			}
			if err != nil {
				t.Fatal(err)
			}
			ranks[side*rank].engine.Attach((1-side)*rank, ring, proto.Direct)
		}
		_ = segment.Close()
	}
	return ranks
}

func TestIdleRingsAreNotPolledAndStillDeliver(t *testing.T) {
	ranks := star(t, 12)
	hub, e := &ranks[0], ranks[0].engine
	for sender, source := range map[int]int{7: 7, 9: proto.AnySource, 3: 3} {
		for locked(e, func() int { return len(e.rings) }) > fewRings {
			_, _, _ = hub.Iprobe(1, 1)
		}
		if err := ranks[sender].Send([]byte("news"), 0, 0, proto.Standard); err != nil {
			t.Fatal(err)
		}
		if st, err := hub.Recv(make([]byte, 4), source, 0); err != nil || st.Source != sender {
			t.Fatalf("got %v, %v from %d", st, err, sender)
		}
	}
}

func TestABurstLeavesWithoutAnotherCall(t *testing.T) {
	ranks := star(t, 2)
	for burst := 1; burst < 40; burst++ {
		var sends []Request
		for tag := range burst {
			sends = append(sends, ranks[0].Isend(make([]byte, 8*tag), 1, tag, proto.Gatherable))
		}
		for tag := range burst {
			if st, err := ranks[1].Recv(make([]byte, 400), 0, proto.AnyTag); err != nil || st != (proto.Status{Tag: tag, Len: 8 * tag}) {
				t.Fatalf("of %d, got %v, %v", burst, st, err)
			}
		}
		if err := WaitAll(sends); err != nil {
			t.Fatal(err)
		}
	}
}
