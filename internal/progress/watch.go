package progress

import (
	"context"

	"github.com/mpiwire/mpiwire/internal/proto"
)

// watch is all who have an interest in one request. Most requests complete before they need one.
type watch struct {
	engine  *Engine
	request *proto.Request
	waiter  *waiter
	done    chan struct{}

	set    *waitSet
	listed uintptr // the address of its entry in that set's slice

	ctx        context.Context
	scope      *scope // ctx's, until the request is complete
	scopeIndex int
}

func (e *Engine) watchOf(r *proto.Request) *watch {
	if r.Watcher != nil {
		return r.Watcher.(*watch)
	}
	w := spare(&e.spareWatches)
	w.engine, w.request, r.Watcher = e, r, w
	return w
}

// maxSpares bounds a free list, so that a burst does not pin its memory for ever.
const maxSpares = 1 << 17

func spare[T any](list *[]*T) *T {
	last := len(*list) - 1
	if last < 0 {
		return new(T)
	}
	item := (*list)[last]
	*list = (*list)[:last]
	return item
}

// Completed wakes the request's waiter and closes its channel, and updates its set and scope.
func (w *watch) Completed() {
	e := w.engine
	if waiter := w.waiter; waiter != nil && !waiter.satisfied {
		if waiter.satisfied = true; waiter.list != nil {
			e.wake(waiter)
		}
	}
	if w.set != nil {
		w.set.complete = append(w.set.complete, Request{e, w.request, w.request.Serial()})
	}
	if w.scope != nil {
		e.unbind(w)
	}
	if w.done != nil {
		close(w.done)
		w.done = nil
		e.selected--
		e.woke++
	}
}

// unwatch is for a request that is about to be collected.
func (e *Engine) unwatch(r *proto.Request) {
	w := r.Watcher.(*watch)
	if w.ctx != nil && !r.Succeeded() && w.ctx.Err() != nil {
		e.cancelFor(r, w.ctx) // which wins if its source has left
	}
	e.leaveSet(w)
	if r.Watcher, w.waiter, w.ctx = nil, nil, nil; len(e.spareWatches) < maxSpares {
		e.spareWatches = append(e.spareWatches, w)
	}
}
