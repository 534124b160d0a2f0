package engine

import (
	"errors"
	"slices"
	"time"

	"github.com/mpiwire/mpiwire/internal/wire"
)

// The stages: Leave, the barrier (which is the caller's), then Close. Abort skips to Close.

// hangUpWait bounds Close's wait for the peers' last frames. Only a report depends on them.
const hangUpWait = 2 * time.Second

// Leave refuses new calls with cause, fails the pending receives and says goodbye. It returns when
// matched receives are complete. The engine goes on serving sends. It fails if called twice.
func (e *Engine) Leave(cause error) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.leaving != nil {
		return e.leaving
	}
	e.refuseCalls(cause)
	for m := range e.claimed.All() {
		e.claimed.Remove(&m.entry)
		e.unexpected.Push(&m.entry)
	}
	for m := range e.unexpected.All() {
		e.refuseAtFinalize(m)
	}
	for i := range e.peers {
		if p := &e.peers[i]; p.first != nil {
			e.sayGoodbye(p)
		}
	}
	e.pollUntil(func() bool { return e.inbound == 0 || e.closing })
	return nil
}

// Refuse fails the pending receives, and all calls from now on, with cause. Close must follow.
func (e *Engine) Refuse(cause error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.refuseCalls(cause)
}

func (e *Engine) refuseCalls(cause error) {
	e.leaving, e.troubled = cause, true
	e.withdrawWhere(func(*request) error { return cause })
	for _, s := range e.scopes {
		s.stop()
	}
}

// refuseAtFinalize releases the sender of a held message, which stays queued for the report.
func (e *Engine) refuseAtFinalize(m *message) {
	if m.kind != kindEager {
		e.answer(m.from, kindRefuse, m.ref, refusedFinalized)
	}
}

func (e *Engine) sayGoodbye(p *peer) {
	for _, ending := range e.ended {
		if ending.Invalid {
			e.tellEnding(p, ending)
		}
	}
	h := wire.Header{Kind: kindGoodbye}
	if i := slices.IndexFunc(e.failed, func(p *peer) bool { return p.dead }); i >= 0 {
		h.Arg = 1 + uint64(e.failed[i].rank)
	}
	e.tell(p, frame{header: h})
}

// peerLeft acts on a goodbye, which came behind the peer's last envelope.
func (e *Engine) peerLeft(p *peer, h wire.Header) {
	if dead := h.Arg - 1; dead < uint64(len(e.peers)) {
		p.mourns = &e.peers[dead]
	}
	p.gone, p.ring = ErrFinalized, nil
	e.withdrawWhere(func(r *request) error {
		if r.peer != p {
			return nil
		}
		if r.scope != nil {
			r.orphanedUnder = r.scope.ctx
		}
		return r.group.blame(p, ErrFinalized)
	})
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
		return e.leaving
	}
	deadline := time.Now().Add(hangUpWait)
	e.eachLane(func(l *lane) { l.link.CloseWrite() })
	e.pollUntil(func() bool { return len(e.rings)+e.sockets == 0 || e.closing || time.Now().After(deadline) })
	e.reportLeftovers()
	return errors.Join(e.unreportedDeaths(), e.strayCollective())
}

// Close fails whatever is pending with cause, and releases everything. It may be called twice.
func (e *Engine) Close(cause error) {
	e.mu.Lock()
	if !e.closing {
		e.closing = true
		e.refuseCalls(cause)
		e.stopWatching()
		e.pollUntil(func() bool { return !e.polling })
		e.summon()
		for i := range e.peers {
			e.failPeer(&e.peers[i], cause)
		}
		e.watchdog.stop()
		defer e.events.close() // after the background has stopped
	}
	e.mu.Unlock()
	<-e.stopped
	e.abandoning.Wait()
}
