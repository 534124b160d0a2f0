package engine

import (
	"runtime"

	"github.com/mpiwire/mpiwire/internal/cpu"
)

const (
	// spinLimit is for how many rounds a waiter polls quiet links. Waking a sleeper costs tens of
	// microseconds, so after this long it adds only a few percent.
	spinLimit = 500
	// After yieldAfter, a spinner offers its processor: the peer may be waiting for that very one.
	yieldAfter = 10
	// goschedEvery lets the rank's other goroutines run when there is one processor. It is rare
	// because with more, each Gosched wakes a thread.
	goschedEvery = 200
	// The same for a caller's own loop of Test or Iprobe, which takes about 30 ns a turn.
	pollsPerYield, pollsPerGosched = 1 << 10, 1 << 13

	// peeksPerRound is how many looks at links make a round, of about a microsecond.
	peeksPerRound  = 32
	socketPeekCost = 8
	// pollEvery is how many passes may go by without a look at epoll, so that a flood on one
	// link starves no other.
	pollEvery = 512
	// maxFavours is how often a waiter wakes others before it leaves the polling to them.
	maxFavours = 64
)

// pass looks at every ring, the hot socket if any, and the busy peers, and reports whether
// anything moved. Only the poller calls it, or anyone while there is none.
func (e *Engine) pass(w *waiter, hot *lane) (moved bool) {
	for _, l := range e.rings {
		if l.ring.Ready() {
			moved = e.drain(l, w) || moved
		}
	}
	if hot != nil && !hot.closed {
		moved = e.drain(hot, w) || moved
	}
	if len(e.busy) > 0 {
		moved = e.attendBusy() || moved
	}
	if e.pollDebt++; e.pollDebt >= pollEvery || !e.active.Load() {
		moved = e.pollEvents() || moved
	}
	return moved
}

// pollEvents attends to the links that epoll reports.
func (e *Engine) pollEvents() (moved bool) {
	e.pollDebt = 0
	e.active.Store(true)
	for _, event := range e.events.poll() {
		if l := e.lanes[event.Fd]; l != nil {
			l.link.Notice()
			// A doorbell is news in itself: it has disarmed its ring, and may be for room.
			moved = e.drain(l, nil) || l.ring != nil || moved
		}
	}
	if e.overdue {
		e.failOverdue()
	}
	return moved
}

// hotSocket returns the socket that is worth reading without asking epoll first, or nil.
func (e *Engine) hotSocket(source *peer) *lane {
	if e.sockets == 0 {
		return nil
	}
	if source == nil {
		source = e.latest
	}
	if source == nil || source.first == nil || source.first.ring != nil || source.first.closed {
		return nil
	}
	return source.first
}

// hasColdSockets reports whether there are sockets that only epoll tells of.
func (e *Engine) hasColdSockets(hot *lane) bool { return e.sockets > 1 || e.sockets == 1 && hot == nil }

// pollOnce is the progress that a call makes when it may not block.
func (e *Engine) pollOnce(source *peer) {
	if !e.polling && !e.closing {
		e.stopWatching()
		hot := e.hotSocket(source)
		if e.hasColdSockets(hot) && (source == nil || hot != nil || e.epoch%8 == 0) {
			e.pollDebt = pollEvery
		}
		if e.pass(nil, hot) {
			return
		}
	}
	// The caller is probably in a loop, and may be keeping out whoever it waits for.
	if e.epoch%pollsPerYield == 0 || e.crowd.present.Load() {
		toGoroutines := e.epoch%pollsPerGosched == 0
		e.mu.Unlock()
		e.giveWay(toGoroutines)
		e.mu.Lock()
	}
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
	hot := e.hotSocket(w.source)
	for !e.closing {
		moved := e.pass(w, hot)
		if w.pending <= 0 {
			return false
		}
		if moved {
			if e.woke-wokeAtStart > maxFavours {
				return false
			}
			pace = pacer{}
			e.mu.breathe()
			continue
		}
		if s := w.source; s != nil && s.first == nil && s != e.self {
			return true // the goroutines that make the link need the processor
		}
		hot = e.hotSocket(w.source)
		rings, readied := e.rings, woke != e.woke || e.waking > 0
		woke = e.woke
		peeks := e.crowd.looks(peeksPerRound)
		if len(e.busy) > 0 {
			peeks = 1
		}
		e.mu.Unlock()
		if readied {
			runtime.Gosched() // they are queued behind us
		}
		found := peek(rings, hot, peeks)
		patient := found || pace.rest(e, spinLimit)
		e.mu.Lock()
		if !patient {
			return true
		}
		if !found && e.hasColdSockets(hot) {
			e.pollDebt = pollEvery
		}
	}
	return true
}

// peek watches the links for a round, without the lock, and reports whether one is ready.
func peek(rings []*lane, hot *lane, peeks int) bool {
	if len(rings) == 1 && hot == nil {
		return rings[0].ring.Await(peeks) || rings[0].ring.Ready()
	}
	for peeks > 0 {
		for _, l := range rings {
			if l.ring.Ready() {
				return true
			}
		}
		peeks -= 1 + len(rings)/8
		if hot == nil {
			cpu.Pause()
		} else if peeks -= socketPeekCost; hot.link.Ready() {
			return true
		}
	}
	return false
}

// pacer spaces out the rounds of a poller that finds nothing. It counts rounds, of about a
// microsecond each, and not the time: that spent in other ranks' turns costs nothing.
type pacer struct{ rounds int }

// rest is called without the lock after an empty round. It reports false after limit rounds.
func (p *pacer) rest(e *Engine, limit int) bool {
	if p.rounds++; e.crowd.present.Load() || p.rounds >= yieldAfter {
		e.giveWay(p.rounds%goschedEvery == 0)
	}
	return p.rounds < limit
}
