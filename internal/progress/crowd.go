package progress

import (
	"sync/atomic"

	"github.com/mpiwire/mpiwire/internal/cpu"
	"github.com/mpiwire/mpiwire/internal/sys"
)

// How many yields go between two looks at the kernel's count of switches. A look costs about a
// microsecond, and spinning on a processor that the peer needs costs ten times that a message.
const (
	roomyYields   = 16
	crowdedYields = 1024

	// A crowded rank's yield often returns at once all the same, so few switches keep it crowded.
	switchesToCrowd = 4
	switchesToStay  = 8
)

// crowd knows whether other threads want this rank's processor, by whether its yields let any run.
// The number of ranks cannot tell: some may be asleep, and other programs compete too.
// Any goroutine may use it without the lock.
type crowd struct {
	present  atomic.Bool
	fixed    bool // ranks that are goroutines take turns unseen by the kernel
	yields   atomic.Int32
	switches atomic.Int64 // at the last look
}

func (c *crowd) yield() {
	cpu.Yield()
	period, needed := int32(roomyYields), int64(switchesToCrowd)
	if c.present.Load() {
		period, needed = crowdedYields, switchesToStay
	}
	if c.fixed || c.yields.Add(1) < period {
		return
	}
	c.yields.Store(0)
	switches := sys.Preemptions()
	c.present.Store(switches-c.switches.Swap(switches) >= needed)
}

// looks returns how often to look at a link before giving way: once, if the peer may need this processor.
func (c *crowd) looks(roomy int) int {
	if c.present.Load() {
		return 1
	}
	return roomy
}
