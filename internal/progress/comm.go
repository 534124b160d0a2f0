package progress

import (
	"context"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/mpiwire/mpiwire/internal/cpu"
	"github.com/mpiwire/mpiwire/internal/proto"
)

// Comm is a group of ranks, as goroutines use it. Its methods take and give ranks within the group.
type Comm struct {
	engine *Engine
	group  *proto.Group
	// Context, if not nil, cancels the receives that are made through this value.
	Context context.Context
	inCall  uint32 // 1 from Begin to End
}

// Rank is the caller's place in the group.
func (c *Comm) Rank() int { return c.group.Rank() }

// Size is the number of ranks in the group.
func (c *Comm) Size() int { return c.group.Size() }

// JobRank translates a rank of the group to its rank in the job.
func (c *Comm) JobRank(rank int) int { return c.group.JobRank(rank) }

// Collectives returns the group of the same ranks that carries their collectives.
func (c *Comm) Collectives() Comm { return Comm{engine: c.engine, group: c.group.Collectives()} }

// locked returns what f does under the lock.
func locked[T any](e *Engine, f func() T) T {
	e.mu.Lock()
	defer e.mu.Unlock()
	return f()
}

// Lost returns the members that are known to be dead, in order.
func (c *Comm) Lost() []int { return locked(c.engine, c.group.Lost) }

// Err says why the group takes no calls, or is nil.
func (c *Comm) Err() error { return locked(c.engine, c.group.Err) }

// Traffic returns the counts for one rank of the group.
func (c *Comm) Traffic(rank int) proto.Traffic {
	return locked(c.engine, func() proto.Traffic { return c.group.Traffic(rank) })
}

// Begin says which collective the group is about to carry, and returns the tag of its messages.
// It reports false if another has begun, and not ended.
func (c *Comm) Begin(call *proto.Call) (tag int, ok bool) {
	c.engine.mu.Lock()
	if ok = atomic.LoadUint32(&c.inCall) == 0; ok {
		cpu.Publish(&c.inCall, 1)
		tag = c.group.Begin(call)
	}
	c.engine.mu.Unlock()
	return tag, ok
}

// End follows a Begin that succeeded.
func (c *Comm) End() { cpu.Publish(&c.inCall, 0) }

// Disagree returns the error for a message from that rank which does not belong to the call under way.
func (c *Comm) Disagree(rank int) error {
	return locked(c.engine, func() error {
		_, err := c.engine.finish(c.group.Disagree(rank), nil, "Probe")
		return err
	})
}

// GiveUp ends a group's collectives on every rank, because of err.
func (c *Comm) GiveUp(err error) {
	c.engine.config.GaveUp(locked(c.engine, func() proto.Ending { return c.group.GiveUp(err) }))
}

// EndContext acts on another rank's GiveUp.
func (e *Engine) EndContext(ending proto.Ending) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.worker.EndContext(ending)
}

// BeginSplit must precede the exchange that gives a peer a new context, and EndSplit must follow it.
func (e *Engine) BeginSplit() proto.Split { return locked(e, e.worker.BeginSplit) }

// EndSplit follows the Subgroup, if there is one.
func (e *Engine) EndSplit(split proto.Split) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.worker.EndSplit(split)
}

// Subgroup is [proto.Group.Subgroup]. The result is freed when the garbage collector finds it unused.
func (c *Comm) Subgroup(context uint64, ranks []int) Comm {
	e := c.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	group := c.group.Subgroup(context, ranks)
	e.collector.pause = 0
	runtime.AddCleanup(group, e.forget, group.ID())
	return Comm{engine: e, group: group}
}

func (e *Engine) forget(id uint64) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.worker.Forget(id)
}

// Free is [proto.Group.Free].
func (c *Comm) Free() {
	c.engine.mu.Lock()
	defer c.engine.mu.Unlock()
	c.group.Free()
}

// collector runs the garbage collector while a peer is short of credit that dropped communicators may
// hold. A program with a large heap might not run it for minutes. It takes a tenth of the time at most.
type collector struct {
	running bool
	pause   time.Duration // after the next collection; it doubles while they find nothing
}

const minCollectionPause, maxCollectionPause = 10 * time.Millisecond, 2 * time.Second

func (e *Engine) collectDropped() {
	c := &e.collector
	if c.running || e.worker.Communicators() == 1 {
		return
	}
	c.running, c.pause = true, min(max(2*c.pause, minCollectionPause), maxCollectionPause)
	dropped, pause := e.worker.Dropped(), c.pause
	go func() {
		start := time.Now()
		runtime.GC()
		time.AfterFunc(max(9*time.Since(start), pause), func() {
			e.mu.Lock()
			defer e.mu.Unlock()
			// A sender that ran out meanwhile may be waiting on one more that has been dropped.
			fruitful := e.worker.Dropped() > dropped
			if c.running = false; fruitful {
				c.pause = 0
			}
			if !e.closing && (fruitful || e.worker.CreditLow()) {
				e.collectDropped()
			}
		})
	}()
}
