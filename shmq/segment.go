package shmq

import (
	"fmt"
	"os"

	"github.com/edsrzf/mmap-go"
	"github.com/mpiwire/mpiwire/internal/sys"
)

// NewSegment makes the memory for one pair, sized for the number of ranks on the host.
func NewSegment(localRanks int) (*os.File, error) {
	return sys.NewSegment(segmentSize(BulkSizeFor(localRanks)))
}

// mapSegment maps a segment, after checking that it is one.
func mapSegment(segment *os.File) (memory mmap.MMap, bulkSize int, err error) {
	size, err := sys.SegmentSize(segment)
	if err != nil {
		return nil, 0, err
	}
	for bulkSize = minBulk; bulkSize <= maxBulk; bulkSize *= 2 {
		if segmentSize(bulkSize) == size {
			memory, err = mmap.Map(segment, mmap.RDWR, 0)
			return memory, bulkSize, os.NewSyscallError("mmap", err)
		}
	}
	return nil, 0, fmt.Errorf("no segment has %d bytes", size)
}
