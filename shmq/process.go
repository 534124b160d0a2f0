package shmq

import (
	"encoding/binary"
	"math/rand/v2"
	"runtime"
	"time"
	"unsafe"

	"github.com/mpiwire/mpiwire/internal/transport"
	"golang.org/x/sys/unix"
)

type permission uint8

const (
	untried permission = iota
	granted
	denied
)

// process reaches into the peer's memory. The kernel may refuse that, and a pid may name a
// stranger, so each direction is first tried on a nonce that only the peer holds.
type process struct {
	pid, pidfd       int
	reading, writing permission
}

// nonce is this process's, for peers to try. It is never freed, as one may write it after its link has closed.
var nonce = binary.NativeEndian.AppendUint64(nil, rand.Uint64()|1)

func (p *process) init(l *Link) {
	p.pidfd = -1
	l.mine.nonce.Store(binary.NativeEndian.Uint64(nonce))
	l.mine.nonceAddress.Store(transport.Address(nonce))
}

func (p *process) mayRead(l *Link) bool {
	if p.reading == untried {
		p.reading = denied
		seen := make([]byte, 8)
		if p.open(l.socket) && p.transfer(unix.SYS_PROCESS_VM_READV, seen, l.theirs.nonceAddress.Load()) &&
			binary.NativeEndian.Uint64(seen) == l.theirs.nonce.Load() {
			p.reading = granted
		}
	}
	return p.reading == granted
}

func (p *process) mayWrite(l *Link) bool {
	if p.writing == untried {
		p.writing = denied
		same := binary.NativeEndian.AppendUint64(nil, l.theirs.nonce.Load())
		if p.mayRead(l) && p.write(same, l.theirs.nonceAddress.Load()) {
			p.writing = granted
		}
	}
	return p.writing == granted
}

// open finds the peer's pid, which is 0 if it lies outside our PID namespace.
func (p *process) open(socket int) bool {
	peer, err := unix.GetsockoptUcred(socket, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil || peer.Pid == 0 {
		return false
	}
	pidfd, err := unix.PidfdOpen(int(peer.Pid), 0)
	if err != nil {
		return false
	}
	p.pid, p.pidfd = int(peer.Pid), pidfd
	return true
}

// read looks at the pidfd afterwards, and write beforehand: a dead peer's pid may be reused.
func (p *process) read(local []byte, remote uint64) bool {
	if !p.transfer(unix.SYS_PROCESS_VM_READV, local, remote) || p.exitsWithin(0) {
		p.reading = denied
		return false
	}
	return true
}

func (p *process) write(local []byte, remote uint64) bool {
	if p.exitsWithin(0) || !p.transfer(unix.SYS_PROCESS_VM_WRITEV, local, remote) {
		p.writing = denied
		return false
	}
	return true
}

// transfer bypasses Go's scheduler, which would hand our thread's work to another in mid-copy.
// The chunk size keeps it short.
func (p *process) transfer(call uintptr, local []byte, remote uint64) bool {
	for len(local) > 0 {
		here := unix.Iovec{Base: &local[0], Len: uint64(len(local))}
		there := unix.RemoteIovec{Base: uintptr(remote), Len: len(local)}
		n, _, errno := unix.RawSyscall6(call, uintptr(p.pid),
			uintptr(unsafe.Pointer(&here)), 1, uintptr(unsafe.Pointer(&there)), 1, 0)
		runtime.KeepAlive(local)
		if errno != 0 || n == 0 {
			return false
		}
		local, remote = local[n:], remote+uint64(n)
	}
	return true
}

func (p *process) exitsWithin(wait time.Duration) bool {
	fds := [1]unix.PollFd{{Fd: int32(p.pidfd), Events: unix.POLLIN}}
	n, _ := unix.Poll(fds[:], int(wait.Milliseconds())) // an interrupted poll saw no exit
	return n > 0
}

func (p *process) close() {
	if p.pidfd >= 0 {
		_ = unix.Close(p.pidfd)
	}
}
