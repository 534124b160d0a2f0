package shmq

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mpiwire/mpiwire/internal/testhost"
	"github.com/mpiwire/mpiwire/internal/transport"
	"github.com/mpiwire/mpiwire/internal/wire"
)

// heapPair makes a link over ordinary memory, where the race detector sees every access.
// Its counters start that many slots and lines before they wrap.
func heapPair(beforeWrap uint32) (ends [2]*Link, memory []byte) {
	return sizedPair(minBulk, beforeWrap)
}

func sizedPair(bulkSize int, beforeWrap uint32) (ends [2]*Link, memory []byte) {
	memory = make([]byte, segmentSize(bulkSize))
	for i := range ends {
		l := newLink(memory, bulkSize, -1, i == 0)
		slots, bulk, seq := -beforeWrap, -beforeWrap*lineSize, -beforeWrap*seqStep
		l.out.seq, l.out.slotsWritten, l.out.slotsFreed = seq, slots, slots
		l.out.bulkWritten, l.out.bulkFreed, l.out.bulkOwned = bulk, bulk, bulk
		l.in.seq, l.in.slotsRead, l.in.bulkRead = seq, slots, bulk
		l.in.expect()
		l.publishPosition()
		ends[i] = l
	}
	return ends, memory
}

func payload(number, size int) []byte {
	b := make([]byte, size)
	for i := range b {
		b[i] = byte(number*31 + i + i>>8)
	}
	return b
}

func header(number, size int) wire.Header {
	return wire.Header{Kind: 7, Len: uint32(size), Ref: uint32(number), Arg: uint64(number) << 20}
}

func writeFrame(l *Link, number, size int, more bool) {
	rest := payload(number, size)
	n, status := l.Write(header(number, size), rest, more)
	for ; status == transport.NoRoom; n, status = l.Write(header(number, size), rest, more) {
		runtime.Gosched()
	}
	for rest = rest[n:]; len(rest) > 0; runtime.Gosched() {
		rest = rest[l.WriteRest(rest):]
	}
}

func readFrame(l *Link, number, size int) bool {
	h, got, ok := l.Peek()
	for ; !ok; h, got, ok = l.Peek() {
		runtime.Gosched()
	}
	if len(got) == int(h.Len) {
		defer l.Consume()
	} else {
		got = make([]byte, h.Len)
		for rest := got; len(rest) > 0; runtime.Gosched() {
			rest = rest[l.ReadInto(rest[:min(len(rest), 1000)]):]
		}
	}
	return h == header(number, size) && bytes.Equal(got, payload(number, size))
}

func TestFramesArriveInOrderAcrossTheWrap(t *testing.T) {
	ends, _ := heapPair(500)
	var both sync.WaitGroup
	for side, l := range ends {
		both.Go(func() {
			rng := rand.New(rand.NewPCG(1, 1))
			for number, writer := 0, 0; number < 20_000; number++ {
				size := rng.IntN(40_000>>rng.IntN(16) + 1)
				if rng.IntN(1+number/100%50) == 0 {
					writer = 1 - writer
					l.Flush()
				}
				if more := rng.IntN(20) > 0; side == writer {
					writeFrame(l, number, size, more)
				} else if !readFrame(l, number, size) {
					panic("a frame arrived wrong") // the writer would wait for ever
				}
			}
			l.Flush()
		})
	}
	both.Wait()
	if ends[0].out.seq > math.MaxInt32 || ends[0].out.bulkWritten > math.MaxInt32 {
		t.Fatal("the counters have not wrapped")
	}
}

// A reply buffer must not change hands while chunks of its frame are still to come, or to be read.
func TestFramesThatCrossInTheReplyBuffers(t *testing.T) {
	const frames = 400
	ends, _ := sizedPair(256<<10, 0)
	var payloads [frames][]byte
	rng := rand.New(rand.NewPCG(2, 2))
	for i := range payloads {
		payloads[i] = payload(i, rng.IntN(300_000>>rng.IntN(8)))
	}
	var sides [2]struct {
		written, read int
		unsent, got   []byte
	}
	for sides[0].read+sides[1].read < 2*frames {
		i := rng.IntN(2)
		l, s := ends[i], &sides[i]
		switch writes := rng.IntN(3) == 0; {
		case writes && len(s.unsent) > 0:
			s.unsent = s.unsent[l.WriteRest(s.unsent):]
		case writes && s.written < min(frames, s.read+2):
			next := payloads[s.written]
			if n, status := l.Write(header(s.written, len(next)), next, false); status != transport.NoRoom {
				s.written, s.unsent = s.written+1, next[n:]
			}
		case s.got == nil:
			if h, front, ok := l.Peek(); ok && len(front) < int(h.Len) {
				s.got = make([]byte, 0, h.Len)
			} else if ok {
				s.got = slices.Clip(append([]byte{}, front...))
				l.Consume()
			}
		case len(s.got) < cap(s.got):
			s.got = s.got[:len(s.got)+l.ReadInto(s.got[len(s.got):min(len(s.got)+20_000, cap(s.got))])]
		case !bytes.Equal(s.got, payloads[s.read]):
			t.Fatalf("frame %d arrived wrong", s.read)
		default:
			s.read, s.got = s.read+1, nil
		}
		if l.in.err != nil {
			t.Fatal(l.in.err)
		}
	}
}

func TestEveryOrderOfReplyLineAndRing(t *testing.T) {
	const steps = 7
	for schedule := range 1 << (2 * steps) {
		ends, _ := heapPair(2)
		var written, read [2]int
		for step := range steps {
			side, writes := schedule>>(2*step)&1, schedule>>(2*step)&2 != 0
			switch l := ends[side]; {
			case writes:
				writeFrame(l, written[side], 8, false)
				written[side]++
			case l.Ready() != (read[side] < written[1-side]):
				t.Fatalf("schedule %b: Ready is wrong at step %d", schedule, step)
			case l.Ready():
				if !readFrame(l, read[side], 8) {
					t.Fatalf("schedule %b: wrong frame at step %d", schedule, step)
				}
				read[side]++
			}
		}
	}
}

func TestSpentStampsStaySpentWhenSeqComesRound(t *testing.T) {
	ends, _ := heapPair(0)
	for number := range 2 * len(ends[0].out.slots) {
		writeFrame(ends[0], number, 0, false)
		readFrame(ends[1], number, 0)
	}
	for seq := range uint32(4 * len(ends[0].out.slots)) {
		if ends[1].in.seq = seq * seqStep; ends[1].Ready() {
			t.Fatalf("a spent slot passes for number %d", seq)
		}
	}
}

func FuzzReader(f *testing.F) {
	f.Add(uint32(7<<24|100), uint64(inBuffer)<<32|100, uint32(0), []byte{})
	f.Add(uint32(7<<24|5000), uint64(1<<31), uint32(1<<31), []byte{5, 0, 0, 0, 1, 2, 3})
	f.Add(uint32(batchLength), uint64(inBuffer)<<32|100, uint32(0), []byte{})
	f.Fuzz(func(t *testing.T, kindLen uint32, chunk uint64, position uint32, junk []byte) {
		ends, memory := heapPair(3)
		copy(memory[headSize:], junk)
		writeFrame(ends[0], 1, 100, false)
		ends[0].lines[0].kindLen = kindLen
		binary.NativeEndian.PutUint64(ends[0].lines[0].inline[:], chunk)
		ends[0].mine.slotsRead.Store(position)
		ends[0].mine.bulkRead.Store(position)
		l, buf := ends[1], make([]byte, wire.MaxPayload)
		for range 100 {
			l.Write(header(0, 3000), buf[:3000], false)
			l.Write(header(0, 30), buf[:30], true)
			if h, front, ok := l.Peek(); ok && len(front) == int(h.Len) {
				l.Consume()
			} else if !ok || l.ReadInto(buf[:h.Len]) < int(h.Len) {
				break
			}
		}
		if err := l.Err(); err != nil && !errors.Is(err, wire.ErrCorrupt) {
			t.Fatal(err)
		}
	})
}

func mappedPair(t *testing.T) (ends [2]*Link) {
	sockets, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		t.Fatal(err)
	}
	segment, err := NewSegment(2)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = segment.Close() }()
	if segment.Truncate(0) == nil {
		t.Fatal("a segment can be shrunk")
	}
	for i := range ends {
		if ends[i], err = Open(segment, sockets[i], i == 0); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(ends[i].Close)
	}
	return ends
}

func TestOnlyASealedSegmentIsMapped(t *testing.T) {
	file, err := os.Create(t.TempDir() + "/segment")
	if err != nil || file.Truncate(int64(segmentSize(minBulk))) != nil {
		t.Fatal(err)
	}
	if _, err := Open(file, -1, true); err == nil {
		t.Fatal("a plain file was mapped")
	}
}

func TestOnlyASleeperIsRung(t *testing.T) {
	ends := mappedPair(t)
	rings := func() int {
		writeFrame(ends[0], 0, 0, false)
		n, _ := unix.Read(ends[1].socket, make([]byte, 8))
		return max(n, 0)
	}
	awake := rings()
	ends[1].Arm(false)
	if got := [3]int{awake, rings(), rings()}; got != [3]int{0, 1, 0} {
		t.Fatalf("rings when awake, asleep, and rung already: %v", got)
	}
}

func TestSingleCopy(t *testing.T) {
	ends := mappedPair(t)
	receiver, sender := &ends[0].copier, &ends[1].copier
	if !receiver.Usable() {
		testhost.Skip(t, "this kernel does not allow process_vm_readv")
	}
	src := payload(1, 5<<20+1)
	finish := func() (outcome transport.Outcome) {
		for outcome = transport.Copying; outcome == transport.Copying; outcome = receiver.Pull() {
		}
		return outcome
	}
	for _, helps := range []int{0, 2, 100} {
		dst := make([]byte, len(src))
		receiver.serial = math.MaxUint16 - 1 + uint16(helps)/2 // across its wrap
		sender.Join(src, transport.Address(dst), receiver.Begin(dst, transport.Address(src), true))
		for range helps {
			sender.Help()
		}
		if finish() != transport.Done || !bytes.Equal(dst, src) {
			t.Fatalf("with %d chunks of help, the copy is wrong", helps)
		}
	}

	dst := make([]byte, len(src))
	sender.Join(src, transport.Address(dst), receiver.Begin(dst, transport.Address(src), true))
	receiver.serial-- // as after a whole lap of serials
	if receiver.Begin(dst, transport.Address(src), false); sender.Help() {
		t.Fatal("an old invitation let the sender into a copy that is not shared")
	}

	sender.Join(src, transport.Address(dst), receiver.Begin(dst, transport.Address(src), true))
	sender.claim(ends[1].theirs, &sender.help) // and then it is stopped
	abandoned := make(chan struct{})
	go func() { receiver.Abandon(); close(abandoned) }()
	select {
	case <-abandoned:
		t.Fatal("the buffer was given back while the sender could still write to it")
	case <-time.After(50 * time.Millisecond):
	}
	ends[1].theirs.helped.Add(1)
	if <-abandoned; sender.Help() {
		t.Fatal("the sender claimed a revoked chunk")
	}

	receiver.Begin(dst, transport.Address(src), true)
	sender.revokeSends()
	if finish() != transport.Failed {
		t.Fatal("a revoked send was taken for good")
	}
}
