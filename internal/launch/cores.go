package launch

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mpiwire/mpiwire/internal/sys"
)

// A processor is busy if it works for half of loadSample. Linux counts in steps of 10 ms.
const loadSample, busyTicks = 40 * time.Millisecond, 2

// claimCores picks a processor for each rank: those that the fewest ranks of any job are bound to,
// and among them the idle ones.
func claimCores(ranks int) ([]int, error) {
	allowed, err := sys.Allowed()
	if err != nil {
		return nil, fmt.Errorf("binding to a core: %w", err)
	}
	load := map[int]int{}
	if ranks < len(allowed) {
		before := sys.BusyTicks()
		time.Sleep(loadSample)
		for cpu, ticks := range sys.BusyTicks() {
			load[cpu] = (ticks - before[cpu]) / busyTicks
		}
	}
	return pickCores(ranks, allowed, load, claimSeat), nil
}

// pickCores fills the first seat of every processor, then the second, and so on.
func pickCores(ranks int, allowed []int, load map[int]int, claim func(cpu, seat int) bool) (cores []int) {
	slices.SortStableFunc(allowed, func(a, b int) int { return cmp.Compare(load[a], load[b]) })
	for seat := 0; ; seat++ {
		for _, cpu := range allowed {
			if len(cores) == ranks {
				return cores
			}
			if claim(cpu, seat) {
				cores = append(cores, cpu)
			}
		}
	}
}

// claimSeat holds a socket's name until this process ends. That tells jobs which have only just
// started, or are waiting, of each other.
func claimSeat(cpu, seat int) bool {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return true
	}
	if errors.Is(unix.Bind(fd, &unix.SockaddrUnix{Name: fmt.Sprintf("@mpiwire-cpu-%d-%d", cpu, seat)}), unix.EADDRINUSE) {
		_ = unix.Close(fd)
		return false
	}
	return true
}
