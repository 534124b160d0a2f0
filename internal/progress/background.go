package progress

import (
	"sync/atomic"
	"time"

	"github.com/mpiwire/mpiwire/internal/cpu"
)

const (
	// backgroundTick is how long the links may go unpolled before the background takes them over.
	backgroundTick = time.Millisecond
	slowestTick    = 16 * time.Millisecond
	// backgroundSpin is for how many rounds it polls for the next step of a transfer, or for a Done channel.
	backgroundSpin = 100
)

// background is the goroutine that polls when no call does. These are used without the lock.
type background struct {
	active  atomic.Bool // events have been asked for since the last tick
	hurried atomic.Bool // hurry has been called since then
	tick    *time.Timer
	summons chan struct{} // brings it before its time
	stopped chan struct{} // closed when it has ended
}

// runBackground keeps messages moving when no call does. While calls poll, it only ticks, and less
// and less often, since each tick takes a processor from some rank.
func (e *Engine) runBackground() {
	defer close(e.stopped)
	defer e.tick.Stop()
	for period := backgroundTick; ; e.tick.Reset(period) {
		select {
		case <-e.tick.C:
			if e.active.Swap(false) || e.hasPoller() {
				if period = min(2*period, slowestTick); e.hurried.Swap(false) {
					period = backgroundTick
				}
				continue
			}
		case <-e.summons:
		}
		if period = backgroundTick; !e.serve() {
			return
		}
	}
}

// hasPoller reports whether a goroutine holds the poller's role, even if it has not been scheduled since the last tick.
func (e *Engine) hasPoller() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.polling
}

// hurry keeps the ticks short. It is for calls that leave work behind them.
func (b *background) hurry() {
	if !b.hurried.Load() {
		b.hurried.Store(true)
		b.tick.Reset(backgroundTick)
	}
}

// summon has the background look at the links now, unless a waiter is doing so.
func (e *Engine) summon() {
	if e.watching {
		e.events.Interrupt()
	} else if !e.polling || e.closing {
		select {
		case e.summons <- struct{}{}:
		default:
		}
	}
}

// awaited reports whether a goroutine sleeps until the background completes its request.
func (e *Engine) awaited() bool { return len(e.sleeping) > 0 || e.selected > 0 }

// serve polls and sleeps on the links until calls are likely to do it. It never takes the
// poller's role: it reads only under the lock, so a waiter can step in at any time.
// It reports false when the engine closes.
func (e *Engine) serve() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	var pace pacer
	woke, warm := e.woke, e.selected > 0
	for !e.polling && !e.closing {
		e.pollDebt = pollEvery
		moved := e.pass(nil)
		if e.woke != woke && !e.awaited() {
			break
		}
		if moved {
			pace, warm = pacer{}, e.woke == woke
			e.mu.breathe()
			continue
		}
		if warm && (e.worker.Receiving() || e.worker.Busy() || e.selected > 0) {
			e.mu.Unlock()
			cpu.Yield()
			warm = pace.rest(e, backgroundSpin)
			e.mu.Lock()
			continue
		}
		if !e.watch() && !e.awaited() {
			break
		}
		woke, pace, warm = e.woke, pacer{}, e.selected > 0
	}
	return !e.closing
}

// watch sleeps until a link needs attention. It reports false if a caller took over meanwhile.
func (e *Engine) watch() bool {
	e.ageRings(passesPerAge / 8)
	e.events.Prepare()
	e.arm()
	e.pollDebt = pollEvery
	moved := e.pass(nil) // the last try that Arm asks for
	e.watching = true
	if !moved {
		e.mu.Unlock()
		e.events.Sleep()
		e.mu.Lock()
	}
	undisturbed := e.watching
	if undisturbed {
		e.watching = false
		e.disarm()
	}
	return undisturbed
}

// stopWatching is called before reading links, as a pass can swallow what would wake the sleeper.
func (e *Engine) stopWatching() {
	if e.watching {
		e.interruptWatch()
	}
}

func (e *Engine) interruptWatch() {
	e.watching = false
	e.disarm()
	e.events.Interrupt()
}
