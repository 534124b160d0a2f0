package shmq

import (
	"sync/atomic"

	"github.com/mpiwire/mpiwire/internal/cpu"
)

// Between two chiplets, a cache line takes about 120 ns, against 30 within one, and writing
// around the caches triples the bandwidth; within one it halves it. The scheduler, or a hypervisor
// that hides the topology, may move a rank at any time, so the distance is measured as we go.
const (
	farCycles = 240 // of the time-stamp counter, which runs at 2 to 4 GHz
	// A fast load may only mean that the line was fetched ahead, so a slow one counts for more.
	slowVotes = 4
	farVotes  = 12
	maxVotes  = 24
)

type distance struct {
	measured bool // only where there are chiplets
	far      bool
	votes    int    // 0 <= votes <= maxVotes
	last     uint32 // the beacon's value
}

// sample times a load of the peer's beacon. If that has changed, its line has just come from there.
func (d *distance) sample(beacon *atomic.Uint32) {
	value, cycles := cpu.TimedLoad(beacon)
	if value != d.last {
		d.last = value
		d.vote(cycles)
	}
}

func (d *distance) vote(cycles uint32) {
	if cycles > farCycles {
		d.votes = min(d.votes+slowVotes, maxVotes)
	} else {
		d.votes = max(d.votes-1, 0)
	}
	d.far = d.votes >= farVotes || d.far && d.votes > 0
}
