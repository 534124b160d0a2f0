package progress

import (
	"runtime"

	"github.com/mpiwire/mpiwire/internal/cpu"
	"github.com/mpiwire/mpiwire/internal/proto"
)

// Only the waiter that has the poller's role reads links, or anyone while none has.

const (
	// briefLooks is how often a call looks at its ring, a PAUSE apart, before it becomes a waiter.
	// With AnySource it looks less often, since it keeps the other rings waiting.
	briefLooks, wildLooks = 40, 12
	// triesPerPass is how many calls may be served by their own ring before one looks at all else.
	triesPerPass = 32
	// pollEvery is how many passes and tries may go by without asking for events, so that a flood on one
	// link starves no other.
	pollEvery = 512

	// spinLimit is for how many rounds a waiter polls quiet links. Waking a sleeper costs tens of
	// microseconds, so after this long it adds only a few percent.
	spinLimit = 500
	// After yieldAfter, a spinner offers its processor: the peer may be waiting for that very one.
	yieldAfter = 10
	// goschedEvery lets the rank's other goroutines run when there is one processor. It is rare
	// because with more, each Gosched wakes a thread.
	goschedEvery = 200
	// The same for a caller's own loop of Test or Iprobe, which takes about 30 ns a call.
	pollsPerYield, pollsPerGosched = 1 << 10, 1 << 13

	// peeksPerRound is how many looks at links make a round, of about a microsecond.
	peeksPerRound  = 32
	socketPeekCost = 8
	// maxWakes is how often a waiter wakes others before it leaves the polling to them.
	maxWakes = 64
)

// poll reads one link.
func (e *Engine) poll(l *link) bool {
	if !e.worker.Poll(l.lane, l.ring != nil) {
		return false
	}
	l.used, e.latest = true, l
	return true
}

// tryPoll gives a request a moment to complete through the ring that it is likeliest to, and reports
// whether it has. It keeps the lock, so it needs neither a waiter nor the poller's role.
func (e *Engine) tryPoll(r *proto.Request, looks int) bool {
	if r.PeerIsBusy() {
		return false
	}
	l := e.latest
	if !e.mayWaitOn(l, r.Peer()) {
		if l = e.likelyRing(r.Peer()); l == nil || r.Complete() {
			return r.Complete()
		}
	}
	for polls := 0; polls < 4 && l.ring.Await(looks); polls++ {
		if e.worker.Poll(l.lane, true); r.Complete() {
			return true
		}
		if !l.polled {
			break
		}
	}
	return false
}

// mayWaitOn counts a try, and reports whether likelyRing would do nothing but return l.
func (e *Engine) mayWaitOn(l *link, source int) bool {
	e.pollDebt++
	return l != nil && l.rank == source && l.polled && !e.polling && !e.watching && e.pollDebt%triesPerPass != 0 && e.active.Load()
}

// likelyRing returns the ring on which a call may wait for a moment, or nil. The caller must look at it.
// Now and then it first looks at all else, so that a stream of such calls starves nothing.
func (e *Engine) likelyRing(source int) *link {
	if e.polling || e.closing {
		return nil
	}
	e.stopWatching()
	l := e.likely(source)
	if l == nil || l.ring == nil {
		return nil
	}
	if l.used = true; e.pollDebt%triesPerPass == 0 || !e.active.Load() || source == anyRank && len(e.rings) > 1 {
		e.passOver(l)
		if e.ageRings(triesPerPass); !l.polled {
			return nil
		}
	}
	e.latest = l
	return l
}

// looks is how often to look at that ring: once, if the peer may need this processor.
func (e *Engine) looks(source, roomy int) int {
	if source < 0 && len(e.rings) > 1 {
		roomy = wildLooks
	}
	return e.crowd.looks(roomy)
}

// A goroutine that selects on Done is woken by the background, which takes microseconds. So Done
// polls for about as long first, but only now and then once that has stopped paying.
const doneLooks, maxDoneMisses, doneRetry = 400, 4, 16

func (e *Engine) tryBeforeSelecting(r *proto.Request) {
	if !e.config.Crowded && (e.doneMisses < maxDoneMisses || e.doneMisses%doneRetry == 0) {
		e.tryPoll(r, doneLooks)
	}
	if e.doneMisses++; r.Complete() {
		e.doneMisses = 0
	}
}

// pass looks at every polled ring, the likely link if that is a socket, and the output that waits.
// It reports whether anything has moved.
func (e *Engine) pass(likely *link) (moved bool) {
	if likely != nil && likely.ring == nil && !likely.closed {
		moved = e.poll(likely)
	}
	return e.passOver(nil) || moved
}

// passOver does not look into one ring, since that could take a line from under the peer's reply.
func (e *Engine) passOver(skipped *link) (moved bool) {
	if e.worker.Gathering() {
		e.worker.Flush() // for another goroutine
		moved = true
	}
	for _, l := range e.rings {
		if l.polled && (l != skipped && l.ring.Ready() || l.ring.Begun()) {
			moved = e.poll(l) || moved
		}
	}
	// Between two messages of a ping-pong, output that has found no room is tried less often.
	if e.worker.Busy() && (skipped == nil || e.pushed || e.age%8 == 0 || !e.active.Load()) {
		e.pushed = e.worker.Push()
		moved = moved || e.pushed
	}
	e.age++
	if e.pollDebt++; e.pollDebt >= pollEvery || !e.active.Load() {
		moved = e.pollEvents() || moved
	}
	return moved
}

// pollEvents attends to the links that have events.
func (e *Engine) pollEvents() (moved bool) {
	e.pollDebt = 0
	e.active.Store(true)
	for _, fd := range e.events.Poll() {
		if l := e.byDescriptor[fd]; l != nil {
			if l.Notice(); l.ring != nil && !l.polled {
				e.startPolling(l)
			}
			// A doorbell is news in itself: it has disarmed its ring, and may be for room.
			moved = e.poll(l) || l.ring != nil || moved
		}
	}
	for len(e.overdue) > 0 {
		rank := e.overdue[0]
		e.overdue, moved = e.overdue[1:], true
		e.worker.Expire(rank, func(lane *proto.Lane) bool {
			l := e.byDescriptor[lane.ID]
			l.Notice()
			return e.poll(l)
		})
	}
	return moved
}

// ageRings counts that many passes, and in time arms the idle rings. It must not run between arm and disarm.
func (e *Engine) ageRings(passes int) {
	if e.age += passes; e.age >= passesPerAge {
		e.armIdleRings()
	}
}

// dependsOnEvents reports whether a message from that source could come by a link that a pass does not read.
func (e *Engine) dependsOnEvents(source int, likely *link) bool {
	unread := e.sockets
	if likely != nil && likely.ring == nil {
		unread--
	}
	return unread > 0 || source == anyRank && e.armedRings > 0
}

// pollOnce is the progress that a call makes when it may not block. It may let go of the lock.
func (e *Engine) pollOnce(source int) {
	if !e.polling && !e.closing {
		e.stopWatching()
		e.ageRings(0)
		l := e.likely(source)
		onRing := source != anyRank && l != nil && l.ring != nil
		if onRing && e.look(l) && e.pollDebt%triesPerPass != 0 {
			e.pollDebt++
			e.poll(l)
			return
		}
		if e.dependsOnEvents(source, l) && (!onRing || e.emptyPolls%8 == 0) {
			e.pollDebt = pollEvery
		}
		if e.pass(l) {
			return
		}
	}
	// The caller is probably in a loop, and may be keeping out whoever it waits for.
	if e.emptyPolls++; e.emptyPolls%pollsPerYield == 0 || e.crowd.present.Load() {
		toGoroutines := e.emptyPolls%pollsPerGosched == 0
		e.mu.Unlock()
		e.giveWay(toGoroutines)
		e.mu.Lock()
	}
}

// look is a call's one look at a ring.
func (e *Engine) look(l *link) bool {
	if e.crowd.present.Load() {
		return l.ring.Ready()
	}
	return l.ring.Look()
}

func (e *Engine) giveWay(toGoroutines bool) {
	if toGoroutines || e.config.InProcess {
		runtime.Gosched()
	}
	e.crowd.yield()
}

// spin polls until w is satisfied or should stop. quiet says that it stopped for want of traffic.
func (e *Engine) spin(w *waiter) (quiet bool) {
	var pace pacer
	woke, wokeAtStart := e.woke, e.woke
	for !e.closing {
		e.ageRings(0)
		moved := e.pass(e.likely(w.source))
		if w.satisfied {
			return false
		}
		if moved {
			if e.woke-wokeAtStart > maxWakes {
				return false
			}
			pace = pacer{}
			e.mu.breathe()
			continue
		}
		if w.source != anyRank && w.source != e.config.Rank && e.first[w.source] == nil {
			return true // the goroutines that make the link need the processor
		}
		likely := e.likely(w.source)
		rings, readied := e.rings, woke != e.woke || e.waking > 0
		woke = e.woke
		peeks := e.crowd.looks(peeksPerRound)
		if e.worker.Busy() {
			peeks = 1
		}
		e.mu.Unlock()
		if readied {
			runtime.Gosched() // they are queued behind us
		}
		found := peek(rings, likely, peeks)
		patient := found || pace.rest(e, spinLimit)
		e.mu.Lock()
		if !patient {
			return !w.satisfied
		}
		// Armed rings have others' business, which should not wait for the whole spin.
		if !found && (e.dependsOnEvents(w.source, likely) || e.armedRings > 0 && pace.rounds%16 == 0) {
			e.pollDebt = pollEvery
		}
	}
	return true
}

// peek watches the links for a round, without the lock, and reports whether one is ready.
func peek(rings []*link, likely *link, peeks int) bool {
	onSocket := likely != nil && likely.ring == nil
	if len(rings) == 1 && !onSocket {
		return rings[0].ring.Await(peeks) || rings[0].ring.Ready()
	}
	for peeks > 0 {
		for _, l := range rings {
			if l.ring.Ready() {
				return true
			}
		}
		peeks -= 1 + len(rings)/8
		if !onSocket {
			cpu.Pause()
		} else if peeks -= socketPeekCost; likely.Ready() {
			return true
		}
	}
	return false
}

// pacer spaces out the rounds of a poller that finds nothing. It counts rounds, of about a
// microsecond each, and not the time: that spent in other ranks' time slices costs nothing.
type pacer struct{ rounds int }

// rest is called without the lock after an empty round. It reports false after limit rounds.
func (p *pacer) rest(e *Engine, limit int) bool {
	if p.rounds++; e.crowd.present.Load() || p.rounds >= yieldAfter {
		e.giveWay(p.rounds%goschedEvery == 0)
	}
	return p.rounds < limit
}
