package sys

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// A segment that could shrink would let a peer kill us with SIGBUS.
const sizeSeals = unix.F_SEAL_SHRINK | unix.F_SEAL_GROW

// NewSegment makes memory that processes can share. It has no name in any file system, and goes away with its last user.
func NewSegment(size int) (*os.File, error) {
	fd, err := unix.MemfdCreate("mpiwire", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	segment := os.NewFile(uintptr(fd), "segment")
	err = errors.Join(segment.Chmod(0o600), segment.Truncate(int64(size)))
	if err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, sizeSeals|unix.F_SEAL_SEAL)
	}
	if err != nil {
		_ = segment.Close()
		return nil, fmt.Errorf("preparing a segment: %w", err)
	}
	return segment, nil
}

// SegmentSize fails unless the file is one whose size cannot change.
func SegmentSize(segment *os.File) (int, error) {
	seals, err := unix.FcntlInt(segment.Fd(), unix.F_GET_SEALS, 0)
	if err != nil || seals&sizeSeals != sizeSeals {
		return 0, errors.New("the segment is not a sealed memfd")
	}
	info, err := segment.Stat()
	if err != nil {
		return 0, err
	}
	return int(info.Size()), nil
}
