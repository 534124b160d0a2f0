// Package handshake lets two ranks prove to each other that they belong to one job.
//
//	acceptor: magic, version, nonce
//	dialer:   magic, version, nonce, hello, MAC
//	acceptor: verdict, MAC
//
// The dialer proves itself first, so a stranger who connects learns nothing to guess the key from.
// Each MAC covers the role and all that went before it.
package handshake

import (
	"bytes"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/mpiwire/mpiwire/internal/wire"
)

// The ways in which the other end can be the wrong one.
var (
	ErrStranger  = errors.New("it does not speak mpiwire")
	ErrVersion   = errors.New("it was built with another version of mpiwire")
	ErrKey       = errors.New("it belongs to another job, or has another MPIWIRE_SECRET")
	ErrWrongRank = errors.New("another rank of this job answered")
)

// Key is a job's secret, or a connection's.
type Key [sha256.Size]byte

// NewKey returns a random key.
func NewKey() (k Key) {
	_, _ = rand.Read(k[:]) // documented never to fail
	return k
}

// DeriveKey makes the key with which ranks join a job.
func DeriveKey(jobID, secret string) Key {
	return mac([]byte(secret), "mpiwire job", []byte(jobID))
}

// Mask hides a key under a connection's, or uncovers it. Use it once a connection.
func (k Key) Mask(other Key) (masked Key) {
	subtle.XORBytes(masked[:], k[:], other[:])
	return masked
}

func mac(key []byte, role string, transcript []byte) Key {
	h := hmac.New(sha256.New, key)
	h.Write([]byte(role + "\x00"))
	h.Write(transcript)
	return Key(h.Sum(nil))
}

// Purpose is what a connection is for.
type Purpose uint32

// The purposes.
const (
	Join    Purpose = iota + 1 // to rank 0 at start; it then carries control
	Link                       // messages
	Rail                       // large messages, on a further interface
	Control                    // from a rank that takes over from rank 0
	Watch                      // nothing: its end says that the peer or its host is gone
	Route                      // to be relayed to rank Arg
	Routed                     // from a relay; another handshake follows
)

// Hello is what the dialer claims.
type Hello struct {
	Purpose       Purpose
	From, To, Arg int32
}

const (
	magic        = "mpiwire\n"
	nonceSize    = 16
	greetingSize = len(magic) + 4 + nonceSize
	helloSize    = 16
)

const (
	welcome byte = iota
	wrongKey
	wrongRank
)

func greeting() []byte {
	nonce := NewKey()
	return append(binary.LittleEndian.AppendUint32([]byte(magic), wire.Version), nonce[:nonceSize]...)
}

func readGreeting(conn io.Reader) ([]byte, error) {
	b := make([]byte, greetingSize)
	if _, err := io.ReadFull(conn, b); err != nil {
		return nil, err
	}
	if !bytes.HasPrefix(b, []byte(magic)) {
		return nil, ErrStranger
	}
	if version := binary.LittleEndian.Uint32(b[len(magic):]); version != wire.Version {
		return nil, fmt.Errorf("%w (wire version %d; ours is %d)", ErrVersion, version, wire.Version)
	}
	return b, nil
}

// Dial runs the dialer's side, and returns a key that only the two ends know.
func Dial(conn io.ReadWriter, key Key, hello Hello) (Key, error) {
	transcript, err := readGreeting(conn)
	if err != nil {
		if errors.Is(err, ErrVersion) {
			_, _ = conn.Write(greeting()) // so that the other end can say why, too
		}
		return Key{}, err
	}
	transcript, _ = binary.Append(append(transcript, greeting()...), binary.LittleEndian, hello) // of fixed size
	proof := mac(key[:], "dialer", transcript)
	if _, err := conn.Write(append(bytes.Clone(transcript[greetingSize:]), proof[:]...)); err != nil {
		return Key{}, err
	}
	var reply [1 + len(Key{})]byte
	if _, err := io.ReadFull(conn, reply[:]); err != nil {
		return Key{}, err
	}
	if want := mac(key[:], "acceptor", append(transcript, reply[0])); !hmac.Equal(reply[1:], want[:]) {
		return Key{}, ErrKey
	}
	if reply[0] != welcome {
		return Key{}, ErrWrongRank
	}
	return mac(key[:], "session", transcript), nil
}

// Accept runs the side of the rank that was dialed.
func Accept(conn io.ReadWriter, key Key, rank int) (Hello, Key, error) {
	return accept(conn, key, rank, func() bool { return true })
}

// accept calls proven between checking the dialer and answering it, and stops if that is false.
func accept(conn io.ReadWriter, key Key, rank int, proven func() bool) (hello Hello, session Key, err error) {
	transcript := greeting()
	if _, err := conn.Write(transcript); err != nil {
		return hello, session, err
	}
	theirs, err := readGreeting(conn)
	if err != nil {
		return hello, session, err
	}
	var claim [helloSize + len(Key{})]byte
	if _, err := io.ReadFull(conn, claim[:]); err != nil {
		return hello, session, err
	}
	transcript = append(append(transcript, theirs...), claim[:helloSize]...)
	if want := mac(key[:], "dialer", transcript); !hmac.Equal(claim[helloSize:], want[:]) {
		_, _ = conn.Write(append([]byte{wrongKey}, session[:]...)) // a courtesy
		return hello, session, ErrKey
	}
	if !proven() {
		return hello, session, io.ErrClosedPipe
	}
	_, _ = binary.Decode(claim[:], binary.LittleEndian, &hello) // of fixed size
	verdict := welcome
	if int(hello.To) != rank {
		verdict, err = wrongRank, ErrWrongRank
	}
	proof := mac(key[:], "acceptor", append(transcript, verdict))
	if _, err := conn.Write(append([]byte{verdict}, proof[:]...)); err != nil {
		return hello, session, err
	}
	return hello, mac(key[:], "session", transcript), err
}
