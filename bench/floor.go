package main

import (
	"errors"
	"net"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mpiwire/mpiwire/internal/cpu"
	"github.com/mpiwire/mpiwire/sock"
)

// measureFloors times a bare socket for the rows that bounce over TCP.
func measureFloors(batch []*row) (result []float64, err error) {
	result = make([]float64, len(batch))
	for i, r := range batch {
		if r.TCP && r.Workload == "bounce" && runtime.GOMAXPROCS(0) > 1 {
			if result[i], err = socketFloor(r.Size); err != nil {
				return nil, err
			}
		}
	}
	return result, nil
}

// pingPong runs two sides on two threads, and returns the median trial's nanoseconds one way.
func pingPong(steps int, step func(side int)) float64 {
	times := make([]float64, 7)
	var sides sync.WaitGroup
	for side := range 2 {
		sides.Go(func() {
			for trial := range times {
				start := time.Now()
				for range steps {
					step(side)
				}
				if side == 0 {
					times[trial] = float64(time.Since(start)) / float64(2*steps)
				}
			}
		})
	}
	sides.Wait()
	slices.Sort(times)
	return times[len(times)/2]
}

// cacheLineTime passes one word back and forth. With one processor, it is 0.
func cacheLineTime() float64 {
	if runtime.GOMAXPROCS(0) < 2 {
		return 0
	}
	page := make([]byte, 4096)
	word := (*uint32)(unsafe.Pointer(&page[0]))
	return pingPong(5000, func(side int) {
		for atomic.LoadUint32(word) != uint32(side) {
			cpu.Pause()
		}
		cpu.Publish(word, uint32(1-side))
	})
}

// socketFloor bounces a buffer between two non-blocking sockets that are polled directly.
func socketFloor(size int) (float64, error) {
	fds, err := socketPair()
	if err != nil {
		return 0, err
	}
	bufs, errs := [2][]byte{make([]byte, size), make([]byte, size)}, [2]error{}
	move := func(side int, call uintptr) {
		for rest := bufs[side]; len(rest) > 0 && errs[side] == nil; {
			n, _, errno := unix.RawSyscall6(call, uintptr(fds[side]), uintptr(unsafe.Pointer(&rest[0])), uintptr(len(rest)), 0, 0, 0)
			if errno == 0 && n > 0 {
				rest = rest[n:]
			} else if errno != unix.EAGAIN && errno != unix.EINTR {
				errs[side] = errors.Join(errors.New("the bare socket failed"), unix.Shutdown(fds[side], unix.SHUT_RDWR))
			}
		}
	}
	calls := [2]uintptr{unix.SYS_SENDTO, unix.SYS_RECVFROM}
	nanoseconds := pingPong(max(2, min(500, 16*mib/size)), func(side int) {
		move(side, calls[side])
		move(side, calls[1-side])
	})
	return nanoseconds, errors.Join(errs[0], errs[1], unix.Close(fds[0]), unix.Close(fds[1]))
}

func socketPair() (fds [2]int, err error) {
	listener, err := sock.Listen("127.0.0.1", "", []int{0})
	if err != nil {
		return fds, err
	}
	defer func() { _ = listener.Close() }()
	for side, connect := range []func() (net.Conn, error){
		func() (net.Conn, error) { return net.Dial("tcp", listener.Addr().String()) }, listener.Accept,
	} {
		conn, err := connect()
		if err != nil {
			return fds, err
		}
		fds[side], err = sock.Duplicate(conn)
		if err := errors.Join(err, conn.Close()); err != nil {
			return fds, err
		}
	}
	return fds, nil
}
