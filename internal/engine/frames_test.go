package engine

import (
	"bytes"
	"encoding/binary"
	"errors"
	"log/slog"
	"testing"

	"github.com/valyala/bytebufferpool"
	"golang.org/x/sys/unix"

	"github.com/mpiwire/mpiwire/internal/testhost"
	"github.com/mpiwire/mpiwire/internal/wire"
	"github.com/mpiwire/mpiwire/sock"
)

func encode(kind wire.Kind, ref uint32, arg uint64, payload []byte) []byte {
	b := binary.LittleEndian.AppendUint32(nil, uint32(kind)<<24|uint32(len(payload)))
	return append(binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint32(b, ref), arg), payload...)
}

func noted(kind wire.Kind, ref uint32, arg, first uint64) []byte {
	n := makeNote(first, 0)
	return encode(kind, ref, arg, n[:])
}

// scripted returns rank 0, the link to attach to it, and rank 1's end of that.
func scripted(t *testing.T) (e *Engine, link Link, theirs int) {
	e, err := New(Config{Shared: make([]bool, 2), Dial: func(int) {}, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { e.Close(ErrFinalized) })
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Close(fds[1]) })
	return e, sock.Open(fds[0], new(bytebufferpool.Pool)), fds[1]
}

// feed has rank 1 say anything to a rank that has requests of each kind pending, and hang up.
// It returns the error of a receive that nothing should match.
func feed(t *testing.T, stream []byte) error {
	e, link, theirs := scripted(t)
	world, memory := Endpoint{Group: e.World()}, make([]byte, 64)
	requests := []Request{
		world.Irecv(memory[:16], 1, 0), world.Irecv(memory[32:48], AnySource, 1),
		world.Isend(make([]byte, 300<<10), 1, 0, false), world.Isend(nil, 1, 0, true),
	}
	bystander := world.Irecv(nil, 1, 123456789)
	_, _ = unix.Write(theirs, stream)
	_ = unix.Shutdown(theirs, unix.SHUT_WR)
	e.Attach(1, link, Direct)
	_ = WaitAll(requests) // any result will do, as long as there is one
	if bytes.Count(memory[16:32], []byte{0})+bytes.Count(memory[48:], []byte{0}) != 32 {
		t.Fatal("bytes landed outside their buffer")
	}
	_, err := bystander.Wait()
	return err
}

var badStreams = map[string][]byte{
	"unknown kind":       encode(99, 0, 0, nil),
	"short offer":        encode(kindOffer, 0, 0, []byte{1}),
	"negative offer":     noted(kindOffer, 0, 0, 1<<63),
	"unknown send":       encode(kindTaken, 9, 0, nil),
	"answered twice":     append(encode(kindTaken, 0, 0, nil), encode(kindTaken, 0, 0, nil)...),
	"accepting too much": noted(kindAccept, 0, 1<<30, 0),
	"data for a send":    encode(kindData, 0, 0, []byte{1}),
	"data past the end":  append(noted(kindOffer, 0, 0, 1<<40), encode(kindData, 2, 15, []byte{1, 1})...),
	"invitation on TCP":  noted(kindInvite, 0, 1, 0),
	"garbled ending":     encode(kindEnded, 0, 0, []byte("{")),
	"garbled calls":      encode(kindCalls, 0, 1, []byte("[")),
	"unearned credit":    encode(kindCredit, 0, 1<<40, nil),
}

func TestBadFramesFailTheLink(t *testing.T) {
	for name, stream := range badStreams {
		if err := feed(t, stream); !errors.Is(err, wire.ErrCorrupt) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestAWaiterSleepsWhereverTheStreamStalls(t *testing.T) {
	stream := encode(kindEager, 0, 0, make([]byte, 1000))
	for _, cut := range []int{0, 7, 16, 116} {
		e, link, theirs := scripted(t)
		e.Attach(1, link, Direct)
		_, _ = unix.Write(theirs, stream[:cut])
		go func() {
			if !testhost.Eventually(func() bool { return e.Activity().Blocked }) {
				t.Errorf("it spins after %d bytes", cut)
			}
			_, _ = unix.Write(theirs, stream[cut:])
		}()
		if st, err := (Endpoint{Group: e.World()}).Recv(make([]byte, 1000), 1, 0); err != nil || st.Len != 1000 {
			t.Errorf("after %d bytes: %v, %v", cut, st, err)
		}
	}
}

func TestAMessageIsRefusedOnce(t *testing.T) {
	e, link, theirs := scripted(t)
	collectives := e.World().Collectives()
	_, _ = unix.Write(theirs, noted(kindOffer, 5, collectives.label(0), 1<<20))
	e.Attach(1, link, Direct)
	if _, err := (Endpoint{Group: collectives}).Probe(1, 0); err != nil || e.Leave(ErrFinalized) != nil {
		t.Fatal(err)
	}
	e.EndContext(Ending{Context: collectives.context, Blamed: -1})
	answers := make([]byte, 100)
	n, _ := unix.Read(theirs, answers)
	if want := append(encode(kindRefuse, 5, refusedFinalized, nil), encode(kindGoodbye, 0, 0, nil)...); !bytes.Equal(answers[:n], want) {
		t.Errorf("got %x, want %x", answers[:n], want)
	}
}

func FuzzFrames(f *testing.F) {
	for _, stream := range badStreams {
		f.Add(append(encode(kindSync, 3, 1, []byte("hello")), stream...))
	}
	f.Fuzz(func(t *testing.T, stream []byte) { _ = feed(t, stream) })
}
