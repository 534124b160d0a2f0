package engine

import (
	"bytes"
	"encoding/binary"
	"errors"
	"log/slog"
	"testing"

	"github.com/valyala/bytebufferpool"
	"golang.org/x/sys/unix"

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

// feed has rank 1 say anything to a rank that has requests of each kind pending, and hang up.
// It returns the error of a receive that nothing should match.
func feed(t *testing.T, stream []byte) error {
	e, err := New(Config{Shared: make([]bool, 2), Dial: func(int) {}, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	defer e.Close(ErrFinalized)
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Close(fds[1]) }()
	world, memory := Endpoint{Group: e.World()}, make([]byte, 64)
	requests := []Request{
		world.Irecv(memory[:16], 1, 0), world.Irecv(memory[32:48], AnySource, 1),
		world.Isend(make([]byte, 300<<10), 1, 0, false), world.Isend(nil, 1, 0, true),
	}
	bystander := world.Irecv(nil, 1, 123456789)
	_, _ = unix.Write(fds[1], stream)
	_ = unix.Shutdown(fds[1], unix.SHUT_WR)
	e.Attach(1, sock.Open(fds[0], new(bytebufferpool.Pool)), Direct)
	_ = WaitAll(requests) // any result will do, as long as there is one
	if bytes.Count(memory[16:32], []byte{0})+bytes.Count(memory[48:], []byte{0}) != 32 {
		t.Fatal("bytes landed outside their buffer")
	}
	_, err = bystander.Wait()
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
	"unearned credit":    encode(kindCredit, 0, 1<<40, nil),
}

func TestBadFramesFailTheLink(t *testing.T) {
	for name, stream := range badStreams {
		if err := feed(t, stream); !errors.Is(err, wire.ErrCorrupt) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func FuzzFrames(f *testing.F) {
	for _, stream := range badStreams {
		f.Add(append(encode(kindSync, 3, 1, []byte("hello")), stream...))
	}
	f.Fuzz(func(t *testing.T, stream []byte) { _ = feed(t, stream) })
}
