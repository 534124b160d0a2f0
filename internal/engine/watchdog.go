package engine

import (
	"fmt"
	"slices"
	"time"
)

// heldBackWarning is how long flow control may hold a send before the rank says so.
const heldBackWarning = 10 * time.Second

// watchdog looks at the tired waiters for as long as there are any: once a second, and
// more often while a collective has only begun to wait.
type watchdog struct {
	timer         *time.Timer
	running, soon bool
	alone         bool // every other rank is in Finalize, or dead

	saidHeldBack, saidAlone bool
}

func (d *watchdog) stop() {
	if d.timer != nil {
		d.timer.Stop()
	}
}

func (e *Engine) startWatchdog(soon bool) {
	d := &e.watchdog
	if d.running && (d.soon || !soon) || e.closing {
		return
	}
	d.running, d.soon = true, soon
	period := time.Second
	if soon {
		period = 2 * askAfter
	}
	if e.config.Stall > 0 {
		period = min(period, max(e.config.Stall/4, 10*time.Millisecond))
	}
	if d.timer == nil {
		d.timer = time.AfterFunc(period, e.checkWaiters)
	} else {
		d.timer.Reset(period)
	}
}

// Alone tells the rank that no other will send it anything more.
func (e *Engine) Alone() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.watchdog.alone = true
}

func (e *Engine) checkWaiters() {
	e.mu.Lock()
	e.askPeers()
	var warning string
	if reason := e.reasonToWarn(); reason != "" {
		warning = reason + "; it " + e.report()
	}
	if e.watchdog.running = false; len(e.tired) > 0 {
		e.startWatchdog(slices.ContainsFunc(e.tired, func(w *waiter) bool {
			return w.first.group.carriesCollectives() && time.Since(w.since) < time.Second/2
		}))
	}
	e.mu.Unlock()
	if warning != "" {
		e.config.Warn(warning)
	}
}

func (e *Engine) reasonToWarn() (reason string) {
	d := &e.watchdog
	for _, w := range e.tired {
		waited, r := time.Since(w.since), w.first
		switch {
		case e.config.Stall > 0 && waited >= e.config.Stall && !w.warned:
			w.warned = true
			reason = fmt.Sprintf("has stalled for over %v", e.config.Stall)
		case r.op == opSend && r.held && r.holds > 0 && waited >= heldBackWarning && !d.saidHeldBack:
			d.saidHeldBack = true
			return fmt.Sprintf("has had a send held back for over %v, as rank %d has not received what it was sent before",
				heldBackWarning, r.peer.rank)
		case (d.alone || len(e.peers) == 1) && waited >= time.Second && r.scope == nil && !d.saidAlone:
			d.saidAlone = true
			return "is alone: no other rank is left to send or receive"
		}
	}
	return reason
}
