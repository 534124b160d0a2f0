package progress

import (
	"time"

	"github.com/mpiwire/mpiwire/internal/diag"
)

// The stages: Leave, the barrier (which is the caller's), HangUp, then Close. Abort skips to Close.

// hangUpWait bounds the wait for the peers' last frames. Only a report depends on them.
const hangUpWait = 2 * time.Second

// Leave refuses new calls with cause, fails the pending receives and says goodbye. It returns when
// matched receives are complete. The engine goes on serving sends. It fails if called twice.
func (e *Engine) Leave(cause error) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := e.worker.Leaving(); err != nil {
		return err
	}
	e.worker.Leave(cause)
	e.pollUntil(func() bool { return !e.worker.Receiving() || e.closing })
	return nil
}

// Refuse fails the pending receives, and all calls from now on, with cause. Close must follow.
func (e *Engine) Refuse(cause error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.worker.Refuse(cause)
}

// pollUntil lets the links be served until done, which is called with the lock held.
func (e *Engine) pollUntil(done func() bool) {
	for pause := 50 * time.Microsecond; !done(); pause = min(2*pause, 10*time.Millisecond) {
		e.summon()
		e.mu.Unlock()
		time.Sleep(pause)
		e.mu.Lock()
	}
}

// HangUp follows the barrier. It reads each link to its end, reports what the program left
// undone, and returns the deaths and disagreements that no call has reported.
func (e *Engine) HangUp() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closing {
		return e.worker.Leaving()
	}
	deadline := time.Now().Add(hangUpWait)
	for _, l := range e.byDescriptor {
		if l != nil {
			l.CloseWrite()
		}
	}
	e.pollUntil(func() bool {
		return len(e.rings)+e.armedRings+e.sockets == 0 || e.closing || time.Now().After(deadline)
	})
	if text := diag.Leftovers(e.worker.Leftovers(), e.uncollected); text != "" {
		e.config.Warn(text)
	}
	return e.worker.Unreported()
}

// Close fails whatever is pending with cause, and releases everything. It may be called twice.
func (e *Engine) Close(cause error) {
	e.mu.Lock()
	if !e.closing {
		e.closing, e.latest = true, nil
		e.worker.Refuse(cause)
		e.stopWatching()
		e.pollUntil(func() bool { return !e.polling })
		e.summon()
		e.worker.Close(cause)
		for _, s := range e.scopes.open {
			s.stop()
		}
		e.watchdog.stop()
		defer e.events.Close() // after the background has stopped
	}
	e.mu.Unlock()
	<-e.stopped
	e.abandoning.Wait()
}
