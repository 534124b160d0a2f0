package handshake

import (
	"bytes"
	"errors"
	"io"
	"net"
	"testing"
)

// tap records what passes, after flipping a bit of the byte at one position of what is written.
type tap struct {
	net.Conn
	written bytes.Buffer
	flip    int
}

func (c *tap) Write(b []byte) (int, error) {
	if i := c.flip - c.written.Len(); i >= 0 && i < len(b) {
		b = bytes.Clone(b)
		b[i] ^= 1
	}
	c.written.Write(b)
	return c.Conn.Write(b)
}

type outcome struct {
	dialed, accepted error
	agreed           bool
	said             []byte
}

func shake(t *testing.T, dialKey Key, to int32, flipDialer, flipAcceptor int) (o outcome) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	a, err := net.Dial("tcp", listener.Addr().String())
	b, acceptErr := listener.Accept()
	if err != nil || acceptErr != nil {
		t.Fatal(err, acceptErr)
	}
	hello, dialer, session := Hello{Link, 3, to, 9}, &tap{Conn: a, flip: flipDialer}, make(chan Key)
	go func() {
		var key Key
		key, o.dialed = Dial(dialer, dialKey, hello)
		_ = a.Close()
		session <- key
	}()
	heard, key, accepted := Accept(&tap{Conn: b, flip: flipAcceptor}, DeriveKey("job", "secret"), 5)
	_ = b.Close()
	agreed := <-session == key && heard == hello
	return outcome{o.dialed, accepted, agreed, dialer.written.Bytes()}
}

type canned struct {
	io.Reader
	io.Writer
}

func TestHandshake(t *testing.T) {
	key := DeriveKey("job", "secret")
	good := shake(t, key, 5, -1, -1)
	if good.dialed != nil || good.accepted != nil || !good.agreed {
		t.Fatalf("%+v", good)
	}
	if _, _, err := Accept(canned{bytes.NewReader(good.said), io.Discard}, key, 5); !errors.Is(err, ErrKey) {
		t.Errorf("a replay: %v", err)
	}
	for want, o := range map[error]outcome{
		ErrKey: shake(t, DeriveKey("job", "other"), 5, -1, -1), ErrWrongRank: shake(t, key, 4, -1, -1),
	} {
		if !errors.Is(o.dialed, want) || !errors.Is(o.accepted, want) {
			t.Errorf("want %v on both sides, got %v and %v", want, o.dialed, o.accepted)
		}
	}
	if o := shake(t, key, 5, -1, len(magic)); !errors.Is(o.dialed, ErrVersion) {
		t.Errorf("another version: %v", o.dialed)
	}
	for i := range good.said {
		if shake(t, key, 5, i, -1).accepted == nil {
			t.Errorf("the dialer's byte %d is not covered", i)
		}
	}
	for i := range greetingSize + 1 + len(key) {
		if shake(t, key, 5, -1, i).dialed == nil {
			t.Errorf("the acceptor's byte %d is not covered", i)
		}
	}
}

func FuzzHandshake(f *testing.F) {
	f.Add(append(greeting(), make([]byte, 60)...))
	f.Fuzz(func(t *testing.T, stream []byte) {
		_, _, accepted := Accept(canned{bytes.NewReader(stream), io.Discard}, NewKey(), 0)
		_, dialed := Dial(canned{bytes.NewReader(stream), io.Discard}, NewKey(), Hello{})
		if accepted == nil || dialed == nil {
			t.Fatal("bytes that were made without the key passed")
		}
	})
}
