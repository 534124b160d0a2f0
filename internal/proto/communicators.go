package proto

import (
	"fmt"
	"slices"

	"github.com/mpiwire/mpiwire/internal/diag"
	"github.com/mpiwire/mpiwire/internal/match"
)

// A communicator is known to the worker from its making until it is freed or collected. Its
// messages may come before that and after. No record of a freed one is kept: a peer cannot finish a
// Split that this rank has not begun, so a message for an unknown communicator is early only if a
// Split that is under way had begun before it came.

var errFreed = fmt.Errorf("%w: the communicator has been freed", ErrInvalid)

// communicator has two contexts, 2*id for the program's messages and 2*id+1 for its collectives.
// It does not lead to its groups, so that the collector can find them unused.
type communicator struct {
	id       uint64
	calls    callLog
	question question
}

type communicators struct {
	known  map[uint64]*communicator
	latest *communicator // a cache of known, or nil

	begun  Split            // counts the Splits that have begun
	splits []Split          // those under way, oldest first
	early  map[uint64]Split // unknown ids that have messages, and begun when the first came

	// What freed communicators never received, for Finalize's report.
	dropped diag.List[diag.Message]
	strays  map[uint64]int32 // contexts of collectives, and who sent to each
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
func (w *Worker) BeginSplit() Split {
	c := &w.comms
	c.begun++
	c.splits = append(c.splits, c.begun)
	return c.begun
}

// EndSplit follows the Subgroup, if there is one.
func (w *Worker) EndSplit(split Split) {
	c := &w.comms
	c.splits = slices.DeleteFunc(c.splits, func(other Split) bool { return other == split })
	for id, begun := range c.early {
		if len(c.splits) == 0 || c.splits[0] > begun {
			delete(c.early, id)
			w.dropMessages(id)
		}
	}
}

// register makes the two groups of a communicator from a model of the first.
func (w *Worker) register(model Group) *Group {
	c := &communicator{id: model.context / 2}
	model.worker, model.comm = w, c
	groups := &[2]Group{model, model} // one object, which is garbage only when both are
	groups[0].collectives, groups[0].alwaysSync = &groups[1], w.sync
	groups[1].context++
	w.comms.known[c.id] = c
	delete(w.comms.early, c.id)
	return &groups[0]
}

// ID names the group's communicator.
func (g *Group) ID() uint64 { return g.comm.id }

// Communicators counts those that have been neither freed nor forgotten.
func (w *Worker) Communicators() int { return len(w.comms.known) }

// Dropped counts the messages that freed communicators have never received.
func (w *Worker) Dropped() int { return w.comms.dropped.Count }

// Free makes a communicator refuse new calls, and drops the messages that have no receive,
// now and from now on. Requests under way go on.
func (g *Group) Free() {
	w := g.worker
	g.ended, g.collectives.ended = errFreed, errFreed
	g.troublesSeen, g.collectives.troublesSeen = -1, -1
	w.Forget(g.comm.id)
}

// Forget drops a communicator that the program can no longer reach.
func (w *Worker) Forget(id uint64) {
	delete(w.comms.known, id)
	w.comms.latest = nil
	w.dropMessages(id)
}

// expects reports whether a receive may yet be posted in a context.
func (w *Worker) expects(context uint64) bool {
	c, id := &w.comms, context/2
	if c.find(id) != nil {
		return true
	}
	if _, seen := c.early[id]; !seen && len(c.splits) > 0 {
		c.early[id] = c.begun
	}
	return len(c.splits) > 0
}

func (w *Worker) dropMessages(id uint64) {
	w.takeUnexpected(2*id, w.drop)
	w.takeUnexpected(2*id+1, w.drop)
}

// takeUnexpected takes a context's messages out of the queue. In Finalize they stay, for the report.
func (w *Worker) takeUnexpected(context uint64, dispose func(*Message)) {
	all := match.Key{Label: context << match.TagBits, Wild: match.AnySource | match.AnyTag}
	for w.leaving == nil && !w.unexpected.Empty() {
		found := w.unexpected.Find(all)
		if found == nil {
			return
		}
		w.unexpected.Remove(found)
		dispose(found.Owner)
	}
}

// drop refuses a message that the program can no longer receive.
func (w *Worker) drop(m *Message) {
	c := &w.comms
	if context := m.entry.Key.Context(); context%2 == 0 {
		c.dropped.Add(m.describe)
	} else if len(c.strays) < diag.Rows {
		c.strays[context] = m.from.rank
	}
	w.refuse(m, refusedFreed)
}

// Err says why the group takes no calls, or is nil.
func (g *Group) Err() error {
	err := g.refusal()
	g.noteReported(err)
	return err
}
