// Package sock is the TCP link: its addresses, listening, dialing and framing.
//
// This package is a part of the runtime. Programs import device.
package sock

import (
	"encoding/binary"
	"fmt"
	"io"
	"os"

	"github.com/valyala/bytebufferpool"
	"golang.org/x/sys/unix"

	"github.com/mpiwire/mpiwire/internal/transport"
	"github.com/mpiwire/mpiwire/internal/wire"
)

const (
	// A header is kind<<24|length, ref and arg, little-endian.
	headerSize = 16
	// A filler is a header that the reader passes over. Three before a long frame start its payload a
	// whole cache line into the kernel's page. From a page-aligned buffer to 16 bytes in, the kernel's
	// copy takes several times as long on AMD's processors.
	filler  = "\xff\xff\xff\xff            "
	fillers = filler + filler + filler

	// A payload up to this size costs less to copy beside its neighbours than to pass on its own.
	copyLimit = 16 << 10
	// gatherLimit is how much is gathered before it is written unasked.
	gatherLimit = 128 << 10

	// The read buffer grows between these sizes while reads fill it with small frames.
	minReadAhead = 8 << 10
	maxReadAhead = 128 << 10
)

// Link frames a non-blocking socket that Go's poller does not know. It is a [transport.Link].
// The goroutine that reads may call Ready while another writes.
type Link struct {
	fd int

	staging *bytebufferpool.Pool
	out     *bytebufferpool.ByteBuffer // nil when nothing is staged
	sent    int                        // of out

	in         []byte
	start, end int  // in[start:end] is unread
	readAhead  int  // how much the next fill asks for
	shown      int  // the length of the payload that Peek has shown
	unread     int  // of the payload that ReadInto has begun
	filled     bool // this burst has had its one fill; see Peek
	err        error
}

// Open takes over a connected, non-blocking socket. Links may share a staging pool.
func Open(fd int, staging *bytebufferpool.Pool) *Link {
	return &Link{fd: fd, staging: staging, readAhead: minReadAhead}
}

// Write starts a frame. With more, a small one is only staged.
func (l *Link) Write(h wire.Header, payload []byte, more bool) (int, transport.Status) {
	if l.out != nil && l.out.Len() >= gatherLimit && !l.Flush() {
		return 0, transport.NoRoom
	}
	if l.out == nil {
		l.out = l.staging.Get()
	}
	if len(payload) > copyLimit {
		l.out.B = append(l.out.B, fillers...)
	}
	b := binary.LittleEndian.AppendUint32(l.out.B, uint32(h.Kind)<<24|h.Len)
	b = binary.LittleEndian.AppendUint32(b, h.Ref)
	l.out.B = binary.LittleEndian.AppendUint64(b, h.Arg)
	n := len(payload)
	if n > copyLimit {
		n = l.WriteRest(payload)
	} else if l.out.B = append(l.out.B, payload...); !more {
		l.WriteRest(nil)
	}
	if l.out == nil && n == len(payload) {
		return n, transport.Sent
	}
	return n, transport.Started
}

// WriteRest passes the kernel what is staged, then as much as fits of what Write left over.
// A failed write counts as no room: the reader sees the failure, after the peer's last bytes.
func (l *Link) WriteRest(rest []byte) int {
	if l.out == nil {
		return send(l.fd, rest, nil)
	}
	staged := l.out.B[l.sent:]
	n := send(l.fd, staged, rest)
	if n < len(staged) {
		l.sent += n
		return 0
	}
	l.staging.Put(l.out)
	l.out, l.sent = nil, 0
	return n - len(staged)
}

// Flush reports whether the kernel has every byte that Write took.
func (l *Link) Flush() bool {
	if l.out != nil {
		l.WriteRest(nil)
	}
	return l.out == nil
}

// Ready reports whether there is something to read. Of the rest of a payload it knows only what is
// held here: to fetch more would mean copying it twice.
func (l *Link) Ready() bool {
	if l.unread > 0 {
		return l.start < l.end
	}
	return l.fill() || l.err != nil
}

// Peek shows the next frame. Between two false results it asks the kernel for headers once. That
// bounds a burst, and after a false result no whole header is held where epoll would not see it.
func (l *Link) Peek() (wire.Header, []byte, bool) {
	if l.end-l.start < headerSize && (l.filled || !l.fill()) {
		l.filled = false
		return wire.Header{}, nil, false
	}
	b := l.in[l.start:l.end]
	kindLen := binary.LittleEndian.Uint32(b)
	h := wire.Header{
		Kind: wire.Kind(kindLen >> 24), Len: kindLen & (1<<24 - 1),
		Ref: binary.LittleEndian.Uint32(b[4:]), Arg: binary.LittleEndian.Uint64(b[8:]),
	}
	if h.Len > wire.MaxPayload {
		if string(b[:headerSize]) == filler {
			l.start += headerSize
			return l.Peek()
		}
		l.err = wire.Corrupt("frame length", uint64(h.Len))
		return wire.Header{}, nil, false
	}
	if l.shown = int(h.Len); h.Len > copyLimit {
		l.readAhead = minReadAhead // more large ones are likely, and should not be copied twice
	}
	return h, b[headerSize:min(len(b), headerSize+l.shown)], true
}

// Consume passes the frame that Peek has shown whole.
func (l *Link) Consume() { l.start += headerSize + l.shown }

// ReadInto copies as much of the payload as has arrived.
func (l *Link) ReadInto(dst []byte) int {
	if l.unread == 0 {
		l.start, l.unread = l.start+headerSize, l.shown
	}
	n := copy(dst, l.in[l.start:l.end])
	l.start += n
	if n < len(dst) {
		n += l.receive(dst[n:])
	}
	l.unread -= n
	return n
}

// fill reads ahead unless a whole header is held, and reports whether one is held then.
func (l *Link) fill() bool {
	if l.end-l.start >= headerSize {
		return true
	}
	held := l.in[l.start:l.end]
	if len(l.in) < l.readAhead {
		l.in = make([]byte, l.readAhead)
	}
	l.start, l.end = 0, copy(l.in, held)
	l.end += l.receive(l.in[l.end:l.readAhead])
	if l.end == l.readAhead {
		l.readAhead = min(2*l.readAhead, maxReadAhead)
	}
	l.filled = l.end >= headerSize
	return l.filled
}

func (l *Link) receive(dst []byte) int {
	if l.err != nil {
		return 0
	}
	n, errno := receive(l.fd, dst)
	switch {
	case errno == unix.EAGAIN || errno == unix.EINTR:
	case errno == unix.ECONNRESET || errno == 0 && n == 0:
		l.err = io.EOF
	case Vanished(errno):
		l.err = fmt.Errorf("%w: %w", transport.ErrVanished, errno)
	case errno != 0:
		l.err = os.NewSyscallError("recv", errno)
	}
	return n
}

// Err says why nothing more will arrive. It is io.EOF once a peer that hung up has been read out.
func (l *Link) Err() error { return l.err }

// Descriptor is the socket.
func (l *Link) Descriptor() int { return l.fd }

// Notice starts a new burst, since the socket is readable.
func (l *Link) Notice() { l.filled = false }

// Memory is nil: a socket leads to none.
func (l *Link) Memory() transport.Memory { return nil }

// CloseWrite tells the peer that no more frames follow.
func (l *Link) CloseWrite() {
	_ = unix.Shutdown(l.fd, unix.SHUT_WR) // fails only if the peer has gone
}

// Close releases the link. No call may be in progress or follow.
func (l *Link) Close() { _ = unix.Close(l.fd) }
