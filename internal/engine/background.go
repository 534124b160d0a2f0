package engine

import "time"

var (
	// backgroundTick is how long the links may go unpolled before the background takes them over.
	backgroundTick = time.Millisecond
	// backgroundSpin is how long it polls for the next step of a transfer, or for a Done channel.
	backgroundSpin = 100 * time.Microsecond
)

// background keeps messages moving when no call does. While calls poll, it only ticks.
func (e *Engine) background() {
	defer close(e.stopped)
	timer := time.NewTimer(backgroundTick)
	defer timer.Stop()
	for {
		select {
		case <-timer.C:
			if !e.active.Swap(false) && !e.serve() {
				return
			}
		case <-e.summons:
			if !e.serve() {
				return
			}
		}
		timer.Reset(backgroundTick)
	}
}

// summon has the background look at the links now, unless a waiter is doing so.
func (e *Engine) summon() {
	if e.watching {
		e.events.interrupt()
	} else if !e.polling || e.closing {
		select {
		case e.summons <- struct{}{}:
		default:
		}
	}
}

// awaited reports whether a goroutine sleeps until the background completes its request.
func (e *Engine) awaited() bool { return len(e.tired) > 0 || e.selected > 0 }

// serve polls and sleeps on the links until calls are likely to do it. It never takes the
// poller's role: it reads only under the lock, so a waiter can step in at any time.
// It reports false when the engine closes.
func (e *Engine) serve() bool {
	e.lock()
	defer e.mu.Unlock()
	var pace pacer
	woke, warm := e.woke, e.selected > 0
	for !e.polling && !e.closing {
		e.pollDebt = pollEvery
		moved := e.pass(nil, nil)
		if e.woke != woke && !e.awaited() {
			break
		}
		if moved {
			pace, warm = pacer{}, e.woke == woke
			e.breathe()
			continue
		}
		if warm && (e.inbound > 0 || len(e.busy) > 0 || e.selected > 0) {
			e.mu.Unlock()
			warm = pace.rest(e, backgroundSpin)
			e.lock()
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
	e.events.prepare()
	e.eachLane(func(l *lane) { e.events.want(l, l.link.Arm(l.backlogged())) })
	e.pollDebt = pollEvery
	moved := e.pass(nil, nil) // the last try that Arm asks for
	e.watching = true
	if !moved {
		e.mu.Unlock()
		e.events.sleep()
		e.lock()
	}
	undisturbed := e.watching
	e.disarm()
	return undisturbed
}

// stopWatching is called before reading links, as a pass can swallow what would wake the sleeper.
func (e *Engine) stopWatching() {
	if e.watching {
		e.disarm()
		e.events.interrupt()
	}
}

func (e *Engine) disarm() {
	if e.watching {
		e.watching = false
		e.eachLane(func(l *lane) {
			l.link.Disarm()
			e.events.want(l, readable)
		})
	}
}

func (e *Engine) eachLane(visit func(*lane)) {
	for _, l := range e.lanes {
		if l != nil {
			visit(l)
		}
	}
}
