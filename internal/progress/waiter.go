package progress

import (
	"runtime"
	"time"

	"github.com/mpiwire/mpiwire/internal/proto"
)

// waiter is a goroutine in a blocking call. It polls if nobody else does, and otherwise parks.
// A parked waiter is on standby, and may inherit the poller's role, or sleeping: it has waited
// so long that the background watches the links on its behalf.
type waiter struct {
	satisfied   bool
	source      int            // the rank that it is likeliest to hear from, or anyRank
	request     *proto.Request // what a report names
	call        string
	hasDeadline bool // a context could end the wait

	list  *[]*waiter // where it is parked, or nil
	index int
	wake  chan struct{}

	sleeps  bool
	since   time.Time   // when it began to
	callers [12]uintptr // and where
	depth   int
	warned  bool
}

type waiters struct {
	polling           bool // a waiter has the poller's role: nobody else reads links
	watching          bool // the links are armed, and the background sleeps on them
	standby, sleeping []*waiter
	spareWaiters      []*waiter

	woke       int // counts goroutines made runnable
	waking     int // waiters that have been woken and have not run yet
	selected   int // requests that a Done channel waits for
	doneMisses int // calls of Done in a row that have had to return such a channel
}

func (e *Engine) newWaiter(call string, r *proto.Request, source int) *waiter {
	w := spare(&e.spareWaiters)
	if w.wake == nil {
		w.wake = make(chan struct{}, 1)
	}
	w.satisfied, w.source, w.request, w.call, w.sleeps, w.hasDeadline = false, source, r, call, false, false
	return w
}

func (e *Engine) waitFor(r *proto.Request, call string) {
	w := e.newWaiter(call, r, r.Peer())
	watch := e.watchOf(r)
	watch.waiter, w.hasDeadline = w, watch.scope != nil
	e.await(w)
}

// await blocks until w is satisfied, and frees it. It lets go of the lock meanwhile.
func (e *Engine) await(w *waiter) {
	for !w.satisfied {
		switch {
		case w.sleeps:
			w.since, w.warned = time.Now(), false
			w.depth = runtime.Callers(2, w.callers[:])
			e.startWatchdog(w.request.InCollective())
			e.park(w, &e.sleeping)
		case e.polling:
			e.park(w, &e.standby)
		default:
			e.polling = true
			e.stopWatching()
			quiet := e.spin(w)
			if e.polling = false; !w.satisfied {
				e.giveUpPolling(w, quiet)
			}
		}
	}
	if len(e.standby) > 0 && !e.polling {
		e.wake(e.standby[len(e.standby)-1])
	} else if e.awaited() {
		e.hurry()
	}
	e.spareWaiters = append(e.spareWaiters, w)
}

// giveUpPolling hands the poller's role on. If the links were quiet, nobody else need spin either.
func (e *Engine) giveUpPolling(w *waiter, quiet bool) {
	w.sleeps = true
	if !quiet && len(e.standby) > 0 {
		e.wake(e.standby[len(e.standby)-1])
		return
	}
	for len(e.standby) > 0 {
		e.standby[0].sleeps = true
		e.wake(e.standby[0])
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
