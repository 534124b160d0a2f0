package shmq

import (
	"errors"
	"fmt"
	"os"

	"github.com/edsrzf/mmap-go"
	"golang.org/x/sys/unix"
)

// A segment that could shrink would let the peer kill us with SIGBUS.
const sizeSeals = unix.F_SEAL_SHRINK | unix.F_SEAL_GROW

// NewSegment makes the memory for one pair, sized for the number of ranks on the host.
// It has no name in any file system, and goes away with its last user.
func NewSegment(localRanks int) (*os.File, error) {
	fd, err := unix.MemfdCreate("mpiwire", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	segment := os.NewFile(uintptr(fd), "segment")
	err = errors.Join(segment.Chmod(0o600), segment.Truncate(int64(segmentSize(BulkSizeFor(localRanks)))))
	if err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, sizeSeals|unix.F_SEAL_SEAL)
	}
	if err != nil {
		_ = segment.Close()
		return nil, fmt.Errorf("preparing a segment: %w", err)
	}
	return segment, nil
}

// mapSegment maps a segment, after checking that it is one.
func mapSegment(segment *os.File) (memory mmap.MMap, bulkSize int, err error) {
	seals, err := unix.FcntlInt(segment.Fd(), unix.F_GET_SEALS, 0)
	if err != nil || seals&sizeSeals != sizeSeals {
		return nil, 0, errors.New("the segment is not a sealed memfd")
	}
	info, err := segment.Stat()
	if err != nil {
		return nil, 0, err
	}
	for bulkSize = minBulk; bulkSize <= maxBulk; bulkSize *= 2 {
		if int64(segmentSize(bulkSize)) == info.Size() {
			memory, err = mmap.Map(segment, mmap.RDWR, 0)
			return memory, bulkSize, os.NewSyscallError("mmap", err)
		}
	}
	return nil, 0, fmt.Errorf("no segment has %d bytes", info.Size())
}
