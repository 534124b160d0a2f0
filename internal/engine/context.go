package engine

import (
	"fmt"

	"github.com/mpiwire/mpiwire/internal/wire"
)

var errFreed = fmt.Errorf("%w: the communicator has been freed", ErrInvalid)

// call is one collective call.
type call struct {
	number     uint64 // how many the communicator has begun
	name, root int    // an index into Group.names; a rank, or -1
	detail     uint32 // whatever else the ranks must agree on
}

// Begin says which of the named collectives the group is about to carry, and its root, or -1.
// It takes no lock: others read the call only while its goroutine is parked.
func (g *Group) Begin(name, root int, detail uint32) {
	g.call = call{g.call.number + 1, name, root, detail}
}

func (c call) describe(names []string) string {
	name := names[c.name%len(names)]
	if c.root >= 0 {
		return fmt.Sprintf("%s with root %d", name, c.root)
	}
	return name
}

// Err says why the group takes no calls, or is nil.
func (g *Group) Err() error {
	g.engine.mu.Lock()
	defer g.engine.mu.Unlock()
	err := g.refusal()
	g.noteReported(err)
	return err
}

// checkCollectives ends a group of collectives if a member has failed or given them up.
func (g *Group) checkCollectives() {
	if g.ended = g.nextFailure(); g.ended != nil {
		return
	}
	g.ended = g.engine.ended[g.context]
	if blamed, ok := g.ended.(*wire.PeerError); ok { //nolint:errorlint // ours is never wrapped here
		g.ended = &wire.PeerError{Rank: g.place(int32(blamed.Rank)), Err: blamed.Err}
	}
}

// EndContext fails a context's receives and refuses its messages, now and from now on.
// If cause is a *wire.PeerError, its rank is one of the job.
func (e *Engine) EndContext(context uint64, cause error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.endContext(context, cause)
}

func (e *Engine) endContext(context uint64, cause error) {
	if e.ended[context] != nil {
		return
	}
	e.ended[context], e.troubled = cause, true
	if e.leaving != nil {
		return // nothing is posted, and every message has been refused
	}
	e.withdrawWhere(func(r *request) error {
		if r.group.context == context {
			return r.group.refusal()
		}
		return nil
	})
	for m := range e.unexpected.All() {
		if m.entry.Key.Context() == context {
			e.unexpected.Remove(&m.entry)
			e.refuse(m, refusedContext)
		}
	}
}

// Free makes the group refuse new calls. Those under way go on.
func (g *Group) Free() {
	g.engine.mu.Lock()
	defer g.engine.mu.Unlock()
	g.ended = errFreed
}
