package engine

import (
	"fmt"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const readable = unix.EPOLLIN

// epoll watches every link. Go's poller must not know the links, or each arrival would wake one
// of its threads. It knows only a gate: a second set, which holds the first, and is open only
// while somebody sleeps. So a sleeper occupies neither a thread nor a P.
type epoll struct {
	fd     int
	events [64]unix.EpollEvent

	gate    *os.File
	gateFD  int
	gateRaw syscall.RawConn
	opened  bool
	onReady func(gate uintptr) bool
}

func newEpoll() (*epoll, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	p := &epoll{fd: fd}
	p.onReady = p.openGate
	if err := p.makeGate(); err != nil {
		p.close()
		return nil, fmt.Errorf("preparing epoll: %w", err)
	}
	return p, nil
}

func (p *epoll) makeGate() error {
	gate, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return err
	}
	err = unix.SetNonblock(gate, true) // which makes os.NewFile give it to Go's poller
	p.gate, p.gateFD = os.NewFile(uintptr(gate), "epoll gate"), gate
	if err != nil {
		return err
	}
	if p.gateRaw, err = p.gate.SyscallConn(); err != nil {
		return err
	}
	return unix.EpollCtl(gate, unix.EPOLL_CTL_ADD, p.fd, &unix.EpollEvent{})
}

func (p *epoll) add(l *lane) error {
	l.events = readable
	return os.NewSyscallError("epoll_ctl", p.control(unix.EPOLL_CTL_ADD, l))
}

// want and remove cannot fail on a descriptor that add accepted.
func (p *epoll) want(l *lane, events uint32) {
	if l.events != events {
		l.events = events
		_ = p.control(unix.EPOLL_CTL_MOD, l)
	}
}

func (p *epoll) remove(l *lane) { _ = p.control(unix.EPOLL_CTL_DEL, l) }

func (p *epoll) control(op int, l *lane) error {
	fd := l.link.Descriptor()
	return unix.EpollCtl(p.fd, op, fd, &unix.EpollEvent{Events: l.events, Fd: int32(fd)})
}

// poll returns the events that are ready now.
func (p *epoll) poll() []unix.EpollEvent { return p.pollInto(p.events[:]) }

func (p *epoll) pollInto(events []unix.EpollEvent) []unix.EpollEvent {
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(p.fd),
		uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), 0, 0, 0)
	if errno != 0 {
		return nil
	}
	return events[:n]
}

// prepare forgets earlier interrupts. One that follows it ends the next sleep, even in advance.
func (p *epoll) prepare() { _ = p.gate.SetReadDeadline(time.Time{}) }

func (p *epoll) interrupt() { _ = p.gate.SetReadDeadline(time.Unix(1, 0)) }

// sleep returns when there may be an event, or on an interrupt.
func (p *epoll) sleep() {
	p.opened = false
	_ = p.gateRaw.Read(p.onReady)
	_ = p.setGate(0)
	// Go's monitor thread sleeps while a process is idle, and neither its poller nor a raw system call
	// wakes it. Until something does, no goroutine is preempted, and those that compute keep us out.
	unix.SyscallNoError(unix.SYS_GETTID, 0, 0, 0)
}

// openGate is called before Go parks the sleeper, and again when it wakes.
func (p *epoll) openGate(uintptr) (awake bool) {
	awake, p.opened = p.opened, true
	// Go hears only of edges, and opening the gate on an event that is there already may make none.
	var early [1]unix.EpollEvent
	return awake || p.setGate(readable) != nil || len(p.pollInto(early[:])) > 0
}

func (p *epoll) setGate(events uint32) error {
	return unix.EpollCtl(p.gateFD, unix.EPOLL_CTL_MOD, p.fd, &unix.EpollEvent{Events: events})
}

func (p *epoll) close() {
	if p.gate != nil {
		_ = p.gate.Close()
	}
	_ = unix.Close(p.fd)
}
