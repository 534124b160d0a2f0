package shmq

import (
	"sync/atomic"
	"time"
)

// Between two chiplets, a cache line takes about 120 ns, against 30 within one, and writing
// around the caches doubles the bandwidth; within one it halves it. The scheduler, or a hypervisor
// that hides the topology, may move a rank at any time, so the distance is measured as we go.
const (
	farLatency = 70 * time.Nanosecond
	// A vote of this many samples keeps one slow load from changing the verdict.
	farVotes = 4
)

type distance struct {
	measured bool // only where there are chiplets
	votes    int  // 0 <= votes <= farVotes
	far      bool
	epoch    time.Time
}

// sample loads a word that the peer writes. If it has changed, its line has just come from there.
func (d *distance) sample(word *atomic.Uint32, old uint32) {
	before, start := time.Since(d.epoch), time.Since(d.epoch)
	if word.Load() == old {
		return
	}
	latency := time.Since(d.epoch) - start - (start - before)
	if latency > farLatency {
		d.votes = min(d.votes+1, farVotes)
	} else {
		d.votes = max(d.votes-1, 0)
	}
	d.far = d.votes == farVotes || d.far && d.votes > 0
}
