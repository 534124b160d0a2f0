package engine

import (
	"runtime"
	"time"
)

// waiter is a goroutine in a blocking call. It polls if nobody else does, and otherwise parks.
// A parked waiter is fresh, and may inherit the poller's role, or tired: it has waited so long
// that the background sleeps on its behalf.
type waiter struct {
	pending int      // completions still needed
	source  *peer    // where they are most likely to come from, or nil
	first   *request // what a report names
	call    string

	list  *[]*waiter // where it is parked, or nil
	index int
	wake  chan struct{}

	isTired bool
	since   time.Time   // when it tired
	callers [12]uintptr // and where
	depth   int
	warned  bool
}

func (e *Engine) newWaiter(call string) (w *waiter) {
	if last := len(e.spareWaiters) - 1; last >= 0 {
		w, e.spareWaiters = e.spareWaiters[last], e.spareWaiters[:last]
	} else {
		w = &waiter{wake: make(chan struct{}, 1)}
	}
	w.pending, w.first, w.call, w.isTired = 0, nil, call, false
	return w
}

func (e *Engine) freeWaiter(w *waiter) { e.spareWaiters = append(e.spareWaiters, w) }

func (w *waiter) watch(r *request) {
	if w.first == nil {
		w.first, w.source = r, r.peer
	}
	r.waiter = w
	w.pending++
}

// await blocks until w is satisfied, and frees it.
func (e *Engine) await(w *waiter) {
	e.sleepOn(w)
	e.freeWaiter(w)
}

// sleepOn blocks until w is satisfied. It gives up mu meanwhile.
func (e *Engine) sleepOn(w *waiter) {
	for w.pending > 0 {
		switch {
		case w.isTired:
			w.since, w.warned = time.Now(), false
			w.depth = runtime.Callers(2, w.callers[:])
			e.startWatchdog(w.first.group.carriesCollectives())
			e.park(w, &e.tired)
		case e.polling:
			e.park(w, &e.fresh)
		default:
			e.polling = true
			e.stopWatching()
			quiet := e.spin(w)
			e.polling = false
			if w.pending > 0 {
				e.tire(w, quiet)
			}
		}
	}
	if len(e.fresh) > 0 && !e.polling {
		e.wake(e.fresh[len(e.fresh)-1])
	} else if e.awaited() {
		e.hurry()
	}
}

// tire hands the poller's role on. If the links were quiet, nobody else need spin either.
func (e *Engine) tire(w *waiter, quiet bool) {
	w.isTired = true
	if !quiet && len(e.fresh) > 0 {
		e.wake(e.fresh[len(e.fresh)-1])
		return
	}
	for len(e.fresh) > 0 {
		e.fresh[0].isTired = true
		e.wake(e.fresh[0])
	}
	e.summon()
}

func (e *Engine) park(w *waiter, list *[]*waiter) {
	w.list, w.index = list, len(*list)
	*list = append(*list, w)
	e.mu.Unlock()
	<-w.wake
	e.mu.Lock()
	e.waking--
}

func (e *Engine) wake(w *waiter) {
	list := *w.list
	last := list[len(list)-1]
	list[w.index], last.index = last, w.index
	*w.list, w.list = list[:len(list)-1], nil
	e.woke++
	e.waking++
	w.wake <- struct{}{}
}
