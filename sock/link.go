// Package sock is the TCP link: its addresses, listening, dialing and framing.
//
// This package is a part of the runtime. Programs import device.
package sock

import (
	"encoding/binary"
	"io"
	"os"

	"github.com/valyala/bytebufferpool"
	"golang.org/x/sys/unix"

	"github.com/mpiwire/mpiwire/internal/wire"
)

const (
	// A header is kind<<24|length, ref and arg, little-endian.
	headerSize = 16

	// A payload up to this size costs less to copy beside its neighbours than to pass on its own.
	copyLimit = 16 << 10
	// gatherLimit is how much is gathered before it is written unasked.
	gatherLimit = 128 << 10

	// The read buffer grows between these sizes while reads fill it with small frames.
	minReadAhead = 8 << 10
	maxReadAhead = 128 << 10
)

// Link frames a non-blocking socket that Go's poller does not know. No call blocks. The caller
// serializes all calls but Ready, which the goroutine that reads may call while another writes.
type Link struct {
	fd int

	staging *bytebufferpool.Pool
	out     *bytebufferpool.ByteBuffer // nil when nothing is staged
	sent    int                        // of out

	in         []byte
	start, end int  // in[start:end] is unread
	readAhead  int  // how much the next fill asks for
	unread     int  // of the current payload
	filled     bool // this burst has had its one fill; see Next
	err        error
}

// Open takes over a connected, non-blocking socket. Links may share a staging pool.
func Open(fd int, staging *bytebufferpool.Pool) *Link {
	return &Link{fd: fd, staging: staging, readAhead: minReadAhead}
}

// Write starts a frame and returns how much of the payload went with it; WriteRest takes the
// remainder. If there is no room to start, ok is false and nothing was written.
// Small frames are only staged, until Flush.
func (l *Link) Write(h wire.Header, payload []byte) (n int, ok bool) {
	if l.out != nil && l.out.Len() >= gatherLimit && !l.Flush() {
		return 0, false
	}
	if l.out == nil {
		l.out = l.staging.Get()
	}
	b := binary.LittleEndian.AppendUint32(l.out.B, uint32(h.Kind)<<24|h.Len)
	b = binary.LittleEndian.AppendUint32(b, h.Ref)
	l.out.B = binary.LittleEndian.AppendUint64(b, h.Arg)
	if len(payload) > copyLimit {
		return l.WriteRest(payload), true
	}
	l.out.B = append(l.out.B, payload...)
	return len(payload), true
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

// Next returns the next frame's header. Its whole payload must be read before the next call.
// Between two false results it asks the kernel for headers once. That bounds a burst, and
// after a false result no whole header is held where epoll would not see it.
func (l *Link) Next() (wire.Header, bool) {
	if l.end-l.start < headerSize && (l.filled || !l.fill()) {
		l.filled = false
		return wire.Header{}, false
	}
	b := l.in[l.start:]
	kindLen := binary.LittleEndian.Uint32(b)
	h := wire.Header{
		Kind: wire.Kind(kindLen >> 24), Len: kindLen & (1<<24 - 1),
		Ref: binary.LittleEndian.Uint32(b[4:]), Arg: binary.LittleEndian.Uint64(b[8:]),
	}
	if h.Len > wire.MaxPayload {
		l.err = wire.Corrupt("frame length", uint64(h.Len))
		return wire.Header{}, false
	}
	if h.Len > copyLimit {
		l.readAhead = minReadAhead // more large ones are likely, and should not be copied twice
	}
	l.start += headerSize
	l.unread = int(h.Len)
	return h, true
}

// Read copies as much of the payload as has arrived. dst must not reach past the payload's end.
func (l *Link) Read(dst []byte) int {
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
	case errno != 0:
		l.err = os.NewSyscallError("recv", errno)
	case n == 0:
		l.err = io.EOF
	}
	return n
}

// Err says why nothing more will arrive. It is io.EOF once a peer that hung up has been read out.
func (l *Link) Err() error { return l.err }

// Descriptor is the socket.
func (l *Link) Descriptor() int { return l.fd }

// Notice starts a new burst, since the socket is readable.
func (l *Link) Notice() { l.filled = false }

// Arm returns the epoll events to await.
func (l *Link) Arm(wantRoom bool) uint32 {
	if wantRoom {
		return unix.EPOLLIN | unix.EPOLLOUT
	}
	return unix.EPOLLIN
}

// Disarm undoes Arm.
func (l *Link) Disarm() {}

// CloseWrite tells the peer that no more frames follow.
func (l *Link) CloseWrite() {
	_ = unix.Shutdown(l.fd, unix.SHUT_WR) // fails only if the peer has gone
}

// Close releases the link. No call may be in progress or follow.
func (l *Link) Close() { _ = unix.Close(l.fd) }
