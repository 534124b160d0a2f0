package sys

import (
	"fmt"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const readable = unix.EPOLLIN

// Poller watches every link. Go's poller must not know the links, or each arrival would wake one
// of its threads. It knows only a gate: a second set, which holds the first, and is open only
// while somebody sleeps. So a sleeper occupies neither a thread nor a P.
type Poller struct {
	fd     int
	events [64]unix.EpollEvent
	ready  [64]int

	gate    *os.File
	gateFD  int
	gateRaw syscall.RawConn
	opened  bool
	onReady func(gate uintptr) bool
}

// NewPoller returns one that watches nothing yet.
func NewPoller() (*Poller, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	p := &Poller{fd: fd}
	p.onReady = p.openGate
	if err := p.makeGate(); err != nil {
		p.Close()
		return nil, fmt.Errorf("preparing epoll: %w", err)
	}
	return p, nil
}

func (p *Poller) makeGate() error {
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

// Add watches a descriptor for input.
func (p *Poller) Add(fd int) error {
	return os.NewSyscallError("epoll_ctl", p.control(unix.EPOLL_CTL_ADD, fd, readable))
}

// WantRoom says whether it is watched for room to write too. Like Remove, it cannot fail after Add.
func (p *Poller) WantRoom(fd int, want bool) {
	events := uint32(readable)
	if want {
		events |= unix.EPOLLOUT
	}
	_ = p.control(unix.EPOLL_CTL_MOD, fd, events)
}

// Remove undoes Add.
func (p *Poller) Remove(fd int) { _ = p.control(unix.EPOLL_CTL_DEL, fd, 0) }

func (p *Poller) control(op, fd int, events uint32) error {
	return unix.EpollCtl(p.fd, op, fd, &unix.EpollEvent{Events: events, Fd: int32(fd)})
}

// Poll returns the descriptors that are ready now.
func (p *Poller) Poll() []int {
	ready := p.ready[:0]
	for _, event := range p.pollInto(p.events[:]) {
		ready = append(ready, int(event.Fd))
	}
	return ready
}

func (p *Poller) pollInto(events []unix.EpollEvent) []unix.EpollEvent {
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(p.fd),
		uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), 0, 0, 0)
	if errno != 0 {
		return nil
	}
	return events[:n]
}

// Prepare forgets earlier interrupts. One that follows it ends the next sleep, even in advance.
func (p *Poller) Prepare() { _ = p.gate.SetReadDeadline(time.Time{}) }

// Interrupt may be called beside any other method.
func (p *Poller) Interrupt() { _ = p.gate.SetReadDeadline(time.Unix(1, 0)) }

// Sleep returns when there may be an event, or on an interrupt.
func (p *Poller) Sleep() {
	p.opened = false
	_ = p.gateRaw.Read(p.onReady)
	_ = p.setGate(0)
	// Go's monitor thread sleeps while a process is idle, and neither its poller nor a raw system call
	// wakes it. Until something does, no goroutine is preempted, and those that compute keep us out.
	unix.SyscallNoError(unix.SYS_GETTID, 0, 0, 0)
}

// openGate is called before Go parks the sleeper, and again when it wakes.
func (p *Poller) openGate(uintptr) (awake bool) {
	awake, p.opened = p.opened, true
	// Go hears only of edges, and opening the gate on an event that is there already may make none.
	var early [1]unix.EpollEvent
	return awake || p.setGate(readable) != nil || len(p.pollInto(early[:])) > 0
}

func (p *Poller) setGate(events uint32) error {
	return unix.EpollCtl(p.gateFD, unix.EPOLL_CTL_MOD, p.fd, &unix.EpollEvent{Events: events})
}

// Close releases it.
func (p *Poller) Close() {
	if p.gate != nil {
		_ = p.gate.Close()
	}
	_ = unix.Close(p.fd)
}
