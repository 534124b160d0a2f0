package sock

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// These calls never block and move a bounded amount, so they bypass Go's scheduler.

const sendFlags = unix.MSG_DONTWAIT | unix.MSG_NOSIGNAL

// send returns how much of first and then second the kernel took. first is not empty.
func send(fd int, first, second []byte) int {
	var n uintptr
	var errno unix.Errno
	if len(second) == 0 {
		n, _, errno = unix.RawSyscall6(unix.SYS_SENDTO, uintptr(fd),
			uintptr(unsafe.Pointer(&first[0])), uintptr(len(first)), sendFlags, 0, 0)
	} else {
		parts := [2]unix.Iovec{{Base: &first[0], Len: uint64(len(first))}, {Base: &second[0], Len: uint64(len(second))}}
		message := unix.Msghdr{Iov: &parts[0], Iovlen: 2}
		n, _, errno = unix.RawSyscall(unix.SYS_SENDMSG, uintptr(fd), uintptr(unsafe.Pointer(&message)), sendFlags)
	}
	if errno != 0 {
		return 0
	}
	return int(n)
}

func receive(fd int, dst []byte) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd),
		uintptr(unsafe.Pointer(&dst[0])), uintptr(len(dst)), unix.MSG_DONTWAIT, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), 0
}
