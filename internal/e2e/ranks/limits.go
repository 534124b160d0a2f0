package main

import (
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mpiwire/mpiwire/device"
)

// denySingleCopy has the kernel refuse this process the two calls, as older container profiles do.
func denySingleCopy() {
	install([]unix.SockFilter{
		{Code: load},
		{Code: isEqual, K: unix.SYS_PROCESS_VM_READV, Jt: 2},
		{Code: isEqual, K: unix.SYS_PROCESS_VM_WRITEV, Jt: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
	})
}

// denyBindToDevice does what Linux before 5.7 does to an ordinary user.
func denyBindToDevice() {
	const level, option = 24, 32 // offsets of the arguments
	install([]unix.SockFilter{
		{Code: load},
		{Code: isEqual, K: unix.SYS_SETSOCKOPT, Jf: 4},
		{Code: load, K: level},
		{Code: isEqual, K: unix.SOL_SOCKET, Jf: 2},
		{Code: load, K: option},
		{Code: isEqual, K: unix.SO_BINDTODEVICE, Jt: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
	})
}

const load, isEqual = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K

func install(filter []unix.SockFilter) {
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	must(unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
	_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&program)))
	check(errno == 0, "seccomp: %v", errno)
}

// fewDescriptors leaves one rank too few for the links that all then ask for.
func fewDescriptors(c *device.Comm) {
	if c.Rank() == number(0) {
		limit := uint64(len(got(os.ReadDir("/proc/self/fd"))) + 3)
		must(unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: limit, Max: limit}))
	}
	fmt.Println("ready")
	<-cue
	_, _, err := device.Alltoall(c, nil, make([][]byte, c.Size()))
	must(err)
}
