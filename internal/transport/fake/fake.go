// Package fake is a link in plain memory, for tests. Nothing arrives until the test says so,
// so it can delay and stall, and it can break.
package fake

import (
	"io"

	"github.com/mpiwire/mpiwire/internal/transport"
	"github.com/mpiwire/mpiwire/internal/wire"
)

// Config describes both directions.
type Config struct {
	Room  int // for bytes that have not been read; a header counts as one
	Piece int // the most of a payload that Peek shows
	// Staged makes it like a socket, which takes a small frame even if it has no room to send it yet.
	Staged bool
	// Resolve, if not nil, gives the link a Memory. It returns the bytes at an address, or nil to fail the copy.
	Resolve func(address uint64, length int) []byte
}

// stream is one direction. read <= arrived <= flushed <= len(bytes).
type stream struct {
	bytes                  []byte
	headers                []wire.Header // not passed yet
	read, arrived, flushed int
	closed                 bool
}

// Link is one end, and a [transport.Link].
type Link struct {
	Config
	in, out *stream
	unread  int // of the payload that ReadInto has begun
	closed  bool

	dst []byte // what the single copy has left to fill
	src uint64
}

// Pair returns both ends of a link.
func Pair(config Config) (a, b *Link) {
	there, back := new(stream), new(stream)
	return &Link{Config: config, in: back, out: there}, &Link{Config: config, in: there, out: back}
}

// Arrive lets up to that many more bytes reach this end, and reports whether any has.
func (l *Link) Arrive(bytes int) bool {
	bytes = min(bytes, l.in.flushed-l.in.arrived)
	l.in.arrived += bytes
	return bytes > 0
}

// Break ends both directions, and loses what has not arrived.
func (l *Link) Break() {
	for _, s := range []*stream{l.in, l.out} {
		s.flushed, s.closed = s.arrived, true
	}
}

func (l *Link) checkOpen() {
	if l.closed {
		panic("a link was used after Close")
	}
}

func (l *Link) room() int {
	l.checkOpen()
	room := l.out.read + l.Room - len(l.out.bytes)
	if l.Staged {
		room += l.Room
	}
	return room
}

// Write starts a frame.
func (l *Link) Write(h wire.Header, payload []byte, more bool) (int, transport.Status) {
	if l.room() < min(2, 1+len(payload)) {
		return 0, transport.NoRoom
	}
	l.out.bytes, l.out.headers = append(l.out.bytes, 0), append(l.out.headers, h)
	n := l.WriteRest(payload)
	if flushed := !more && l.Flush(); n == len(payload) && (flushed || !l.Staged) {
		return n, transport.Sent
	}
	return n, transport.Started
}

// WriteRest takes what there is room for.
func (l *Link) WriteRest(rest []byte) int {
	n := min(len(rest), l.room())
	l.out.bytes = append(l.out.bytes, rest[:n]...)
	return n
}

// Flush puts what has been written on its way.
func (l *Link) Flush() bool {
	if s := l.out; !s.closed {
		s.flushed = min(len(s.bytes), s.read+l.Room)
	}
	return !l.Staged || l.out.flushed == len(l.out.bytes)
}

// Peek shows the next frame.
func (l *Link) Peek() (wire.Header, []byte, bool) {
	s := l.in
	if l.checkOpen(); s.read == s.arrived {
		return wire.Header{}, nil, false
	}
	payload := s.bytes[s.read+1 : s.arrived]
	return s.headers[0], payload[:min(len(payload), int(s.headers[0].Len), l.Piece)], true
}

// Consume passes it, and spoils the view.
func (l *Link) Consume() {
	s := l.in
	size := 1 + int(s.headers[0].Len)
	clear(s.bytes[s.read:][:size])
	s.read, s.headers = s.read+size, s.headers[1:]
}

// ReadInto takes what has arrived.
func (l *Link) ReadInto(dst []byte) int {
	s := l.in
	if l.unread == 0 {
		l.unread, s.read, s.headers = int(s.headers[0].Len), s.read+1, s.headers[1:]
	}
	n := copy(dst, s.bytes[s.read:s.arrived])
	s.read, l.unread = s.read+n, l.unread-n
	return n
}

// Err is io.EOF once a link that has ended has been read out.
func (l *Link) Err() error {
	if l.in.closed && l.in.read == l.in.flushed {
		return io.EOF
	}
	return nil
}

// CloseWrite loses what has not been flushed.
func (l *Link) CloseWrite() { l.out.closed = true }

// Close makes any further use panic.
func (l *Link) Close() { l.closed, l.out.closed = true, true }

// Memory is nil without Config.Resolve.
func (l *Link) Memory() transport.Memory {
	if l.Resolve == nil {
		return nil
	}
	return (*memory)(l)
}

// memory copies a piece at a time. The sender joins, and finds nothing left to do.
type memory Link

func (m *memory) Usable() bool                     { return true }
func (m *memory) Abandon()                         { m.dst = nil }
func (m *memory) Join([]byte, uint64, uint16) bool { return true }
func (m *memory) Help() bool                       { return false }

func (m *memory) Begin(dst []byte, src uint64, _ bool) uint16 {
	m.dst, m.src = dst, src
	return 1
}

func (m *memory) Pull() transport.Outcome {
	if m.in.closed { // the sender may have reused its buffer
		return transport.Failed
	}
	if len(m.dst) == 0 {
		return transport.Done
	}
	n := copy(m.dst, m.Resolve(m.src, min(len(m.dst), m.Piece)))
	if m.dst, m.src = m.dst[n:], m.src+uint64(n); n == 0 {
		return transport.Failed
	}
	return transport.Copying
}
