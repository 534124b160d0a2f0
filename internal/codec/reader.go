package codec

import (
	"encoding/binary"
	"errors"
)

var errMalformed = errors.New("it is not an encoded value")

// reader takes a message apart. Once it is malformed, nothing that it returns counts.
type reader struct {
	rest      []byte
	malformed bool
}

func (r *reader) take(n int) []byte {
	if n > len(r.rest) {
		r.rest, r.malformed = nil, true
		return nil
	}
	taken := r.rest[:n:n]
	r.rest = r.rest[n:]
	return taken
}

func (r *reader) byte() byte {
	if taken := r.take(1); taken != nil {
		return taken[0]
	}
	return 0
}

func (r *reader) uvarint() uint64 {
	value, n := binary.Uvarint(r.rest)
	if n <= 0 {
		r.rest, r.malformed = nil, true
		return 0
	}
	r.rest = r.rest[n:]
	return value
}

func (r *reader) counted() []byte { return r.take(r.fitting(r.uvarint(), 1)) }

// fitting returns count, if the message has room for that many items of at least that length.
func (r *reader) fitting(count uint64, least int) int {
	if count > maxLeast || least > 0 && count > uint64(len(r.rest)) || least > 1 && count > uint64(len(r.rest)/least) {
		r.rest, r.malformed = nil, true
		return 0
	}
	return int(count)
}

func (r *reader) err() error {
	if r.malformed {
		return errMalformed
	}
	return nil
}
