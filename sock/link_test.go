package sock

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/valyala/bytebufferpool"
	"golang.org/x/sys/unix"

	"github.com/mpiwire/mpiwire/internal/transport"
	"github.com/mpiwire/mpiwire/internal/wire"
)

func pair(t *testing.T) (a, b *Link) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		t.Fatal(err)
	}
	var pool bytebufferpool.Pool
	a, b = Open(fds[0], &pool), Open(fds[1], &pool)
	t.Cleanup(a.Close)
	t.Cleanup(b.Close)
	return a, b
}

func TestFramesSurviveShortReadsAndWrites(t *testing.T) {
	a, b := pair(t)
	_ = unix.SetsockoptInt(a.fd, unix.SOL_SOCKET, unix.SO_SNDBUF, 4000)
	rng, noise := rand.New(rand.NewPCG(1, 2)), make([]byte, wire.MaxPayload)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	frames := make([]wire.Header, 2000)
	for i := range frames {
		frames[i] = wire.Header{Kind: wire.Kind(i), Len: rng.Uint32N(1<<rng.IntN(19) + 1), Ref: rng.Uint32(), Arg: rng.Uint64()}
	}
	var rest, unread, got []byte
	for written, read := 0, 0; read < len(frames) || len(unread) > 0; {
		switch step := rng.IntN(8); {
		case step == 0:
			a.Flush()
		case step < 5 && len(rest) > 0:
			rest = rest[a.WriteRest(rest):]
		case step < 5 && written < len(frames):
			if n, status := a.Write(frames[written], noise[:frames[written].Len], step > 1); status != transport.NoRoom {
				rest, written = noise[n:frames[written].Len], written+1
			}
		case len(unread) > 0:
			if unread = unread[b.ReadInto(unread):]; len(unread) == 0 && !bytes.Equal(got, noise[:len(got)]) {
				t.Fatalf("frame %d has the wrong payload", read)
			}
		default:
			if h, front, ok := b.Peek(); ok {
				if h != frames[read] {
					t.Fatalf("frame %d is %+v, not %+v", read, h, frames[read])
				}
				got, read = make([]byte, h.Len), read+1
				if unread = got; len(front) == len(got) {
					if unread = nil; !bytes.Equal(front, noise[:len(got)]) {
						t.Fatalf("frame %d shows the wrong payload", read)
					}
					b.Consume()
				}
			}
		}
	}
}

func FuzzFrames(f *testing.F) {
	f.Add([]byte("\x03\x00\x00\x01refsargumentabc\xff\xff\xff\xffrefsargument"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		a, b := pair(t)
		_, _ = unix.Write(a.fd, stream)
		a.CloseWrite()
		buf := make([]byte, wire.MaxPayload)
		for b.Err() == nil {
			if h, front, ok := b.Peek(); ok && len(front) == int(h.Len) {
				b.Consume()
			} else if ok {
				for rest := buf[:h.Len]; len(rest) > 0 && b.Err() == nil; {
					rest = rest[b.ReadInto(rest):]
				}
			}
		}
		if !errors.Is(b.Err(), io.EOF) && !errors.Is(b.Err(), wire.ErrCorrupt) {
			t.Fatal(b.Err())
		}
	})
}
