// Package cpu holds the processor hints and memory orderings that Go does not offer.
package cpu

import "golang.org/x/sys/unix"

// Yield gives this processor to another thread, if one is waiting for it. The system call is raw,
// as one that Go's scheduler is told of makes crowded ranks up to three times as slow.
func Yield() {
	unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0)
	preemptionPoint()
}

// preemptionPoint honours a request to stop that came during a raw system call. A Gosched would
// erase the request, so a loop of the two could hold up garbage collection for seconds.
// Go checks for one on entering any function that calls another.
//
//go:noinline
func preemptionPoint() { nothing() }

//go:noinline
func nothing() {}
