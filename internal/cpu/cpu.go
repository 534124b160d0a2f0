// Package cpu holds the processor hints and memory orderings that Go does not offer.
package cpu

import "golang.org/x/sys/unix"

// Yield gives this processor to another thread, if one is waiting for it.
func Yield() { unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }
