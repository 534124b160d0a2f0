package engine

import (
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/mpiwire/mpiwire/internal/match"
)

// A communicator is known to the engine from its making until it is freed or collected. Its
// messages may come before that and after. No record of a freed one is kept: a peer cannot finish a
// Split that this rank has not begun, so a message for an unknown communicator is early only if a
// Split that is under way had begun before it came.

var errFreed = fmt.Errorf("%w: the communicator has been freed", ErrInvalid)

// communicator has two contexts, 2*id for the program's messages and 2*id+1 for its collectives.
// It does not lead to its groups, so that the collector can find them unused.
type communicator struct {
	id      uint64
	calls   callLog
	cleanup runtime.Cleanup
}

type communicators struct {
	known  map[uint64]*communicator
	latest *communicator // a cache of known, or nil

	begun  Split            // counts the Splits that have begun
	splits []Split          // those under way, oldest first
	early  map[uint64]Split // unknown ids that have messages, and begun when the first came

	// What freed communicators never received, for Finalize's report.
	dropped      []string
	droppedCount int
	strays       map[uint64]int32 // contexts of collectives, and who sent to each

	collecting bool
	pause      time.Duration // after the next collection that we ask for
}

// Split names the making of a communicator.
type Split uint64

func (c *communicators) find(id uint64) *communicator {
	if c.latest == nil || c.latest.id != id {
		c.latest = c.known[id]
	}
	return c.latest
}

// BeginSplit must precede the exchange that gives a peer a new context, and EndSplit must follow it.
func (e *Engine) BeginSplit() Split {
	e.mu.Lock()
	defer e.mu.Unlock()
	c := &e.comms
	c.begun++
	c.splits = append(c.splits, c.begun)
	return c.begun
}

// EndSplit follows the Subgroup, if there is one.
func (e *Engine) EndSplit(split Split) {
	e.mu.Lock()
	defer e.mu.Unlock()
	c := &e.comms
	c.splits = slices.DeleteFunc(c.splits, func(other Split) bool { return other == split })
	for id, begun := range c.early {
		if len(c.splits) == 0 || c.splits[0] > begun {
			delete(c.early, id)
			e.dropMessages(id)
		}
	}
}

// register makes the two groups of a communicator from a model of the first.
func (e *Engine) register(model Group) *Group {
	c := &communicator{id: model.context / 2}
	model.engine, model.comm = e, c
	groups := &[2]Group{model, model} // one object, which is garbage only when both are
	groups[0].collectives = &groups[1]
	groups[1].context++
	e.comms.known[c.id] = c
	delete(e.comms.early, c.id)
	if c.id > 0 { // the engine holds the world's
		e.comms.pause = 0
		c.cleanup = runtime.AddCleanup(groups, e.collected, c.id)
	}
	return &groups[0]
}

func (e *Engine) collected(id uint64) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.forget(id)
}

// Free makes a communicator refuse new calls, and drops the messages that have no receive,
// now and from now on. Requests under way go on.
func (g *Group) Free() {
	e := g.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	g.ended, g.collectives.ended = errFreed, errFreed
	g.comm.cleanup.Stop()
	e.forget(g.comm.id)
}

func (e *Engine) forget(id uint64) {
	delete(e.comms.known, id)
	e.comms.latest = nil
	e.dropMessages(id)
}

// expects reports whether a receive may yet be posted in a context.
func (e *Engine) expects(context uint64) bool {
	c, id := &e.comms, context/2
	if c.find(id) != nil {
		return true
	}
	if _, seen := c.early[id]; !seen && len(c.splits) > 0 {
		c.early[id] = c.begun
	}
	return len(c.splits) > 0
}

func (e *Engine) dropMessages(id uint64) {
	e.takeUnexpected(2*id, e.drop)
	e.takeUnexpected(2*id+1, e.drop)
}

// takeUnexpected takes a context's messages out of the queue. In Finalize they stay, for the report.
func (e *Engine) takeUnexpected(context uint64, dispose func(*message)) {
	all := match.Key{Label: context << match.TagBits, Wild: match.AnySource | match.AnyTag}
	for e.leaving == nil && !e.unexpected.Empty() {
		found := e.unexpected.Find(all)
		if found == nil {
			return
		}
		e.unexpected.Remove(found)
		dispose(found.Owner)
	}
}

// drop refuses a message that the program can no longer receive.
func (e *Engine) drop(m *message) {
	c := &e.comms
	if context := m.entry.Key.Context(); context%2 == 0 {
		if c.droppedCount++; len(c.dropped) < reportRows {
			c.dropped = append(c.dropped, m.describe())
		}
	} else if len(c.strays) < reportRows {
		c.strays[context] = m.from.rank
	}
	e.refuse(m, refusedFreed)
}

// The pause between two collections doubles while they find nothing.
const minCollectionPause, maxCollectionPause = 10 * time.Millisecond, 2 * time.Second

// collectDropped runs the collector while a peer is short of credit that dropped communicators may
// hold. A program with a large heap might not run it for minutes. It takes a tenth of the time at most.
func (e *Engine) collectDropped() {
	c := &e.comms
	if len(c.known) == 1 || c.collecting {
		return
	}
	c.collecting, c.pause = true, min(max(2*c.pause, minCollectionPause), maxCollectionPause)
	dropped, pause := c.droppedCount, c.pause
	go func() {
		start := time.Now()
		runtime.GC()
		time.AfterFunc(max(9*time.Since(start), pause), func() {
			e.mu.Lock()
			defer e.mu.Unlock()
			// A sender that ran out meanwhile may be waiting on one more that has been dropped.
			fruitful := c.droppedCount > dropped
			if c.collecting = false; fruitful {
				c.pause = 0
			}
			if !e.closing && (fruitful || slices.ContainsFunc(e.peers, func(p peer) bool { return p.held > e.credit/2 })) {
				e.collectDropped()
			}
		})
	}()
}

// Err says why the group takes no calls, or is nil.
func (g *Group) Err() error {
	g.engine.mu.Lock()
	defer g.engine.mu.Unlock()
	err := g.refusal()
	g.noteReported(err)
	return err
}
