package progress

import (
	"fmt"
	"slices"
	"time"

	"github.com/mpiwire/mpiwire/internal/diag"
	"github.com/mpiwire/mpiwire/internal/proto"
)

const (
	// heldBackWarning is how long flow control may hold a send before the rank says so.
	heldBackWarning = 10 * time.Second
	// askAfter is how long a collective waits before it asks its peer which calls that has made.
	askAfter = 50 * time.Millisecond
)

// watchdog looks at the sleeping waiters for as long as there are any: once a second, and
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
	for _, w := range e.sleeping {
		if time.Since(w.since) >= askAfter {
			e.worker.AskAbout(w.request)
		}
	}
	var warning string
	if reason := e.reasonToWarn(); reason != "" {
		warning = reason + "; it " + e.snapshot().String()
	}
	if e.watchdog.running = false; len(e.sleeping) > 0 {
		e.startWatchdog(slices.ContainsFunc(e.sleeping, func(w *waiter) bool {
			return w.request.InCollective() && time.Since(w.since) < time.Second/2
		}))
	}
	e.mu.Unlock()
	if warning != "" {
		e.config.Warn(warning)
	}
}

func (e *Engine) reasonToWarn() (reason string) {
	d := &e.watchdog
	for _, w := range e.sleeping {
		waited, r := time.Since(w.since), w.request.Describe()
		switch {
		case e.config.Stall > 0 && waited >= e.config.Stall && !w.warned:
			w.warned = true
			reason = fmt.Sprintf("has stalled for over %v", e.config.Stall)
		case r.Kind == diag.HeldBackSend && waited >= heldBackWarning && !d.saidHeldBack:
			d.saidHeldBack = true
			return fmt.Sprintf("has had a send held back for over %v, as rank %d has not received what it was sent before",
				heldBackWarning, r.Peer)
		case (d.alone || len(e.first) == 1) && waited >= time.Second && !w.hasDeadline && !d.saidAlone:
			d.saidAlone = true
			return "is alone: no other rank is left to send or receive"
		}
	}
	return reason
}

// Report says what the rank waits for, and what it holds that nobody has received.
func (e *Engine) Report() string { return locked(e, e.snapshot).String() }

func (e *Engine) snapshot() diag.Snapshot {
	s := diag.Snapshot{Finalizing: e.worker.Leaving() != nil, Polling: e.polling || e.selected > 0, Unmatched: e.worker.Unmatched()}
	shown := map[*proto.Request]bool{}
	for _, w := range slices.Concat(e.sleeping, e.standby) {
		s.Blocked.Add(w.describe)
		shown[w.request] = true
	}
	s.Pending = e.worker.Pending(func(r *proto.Request) bool { return shown[r] })
	return s
}

func (w *waiter) describe() diag.Call {
	call := diag.Call{Name: w.call, Request: w.request.Describe()}
	if w.sleeps {
		call.Callers, call.Waited = slices.Clone(w.callers[:w.depth]), time.Since(w.since)
	}
	if w.request.InCollective() {
		call.Collective = w.request.Collective()
	}
	return call
}

// Activity is a sample from which a deadlock can be told.
type Activity struct {
	Blocked bool   // a call waits with no deadline, or the rank is in Finalize
	Events  uint64 // rises with every call and frame
}

// Activity samples the rank.
func (e *Engine) Activity() Activity {
	e.mu.Lock()
	defer e.mu.Unlock()
	endless := slices.ContainsFunc(e.sleeping, func(w *waiter) bool { return !w.hasDeadline })
	return Activity{Blocked: endless || e.selected > 0 || e.worker.Leaving() != nil, Events: e.worker.Frames() + e.calls}
}
