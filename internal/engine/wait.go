package engine

import (
	"errors"
	"fmt"
)

var errTwoRanks = fmt.Errorf("%w: the requests belong to different ranks", ErrInvalid)

// live reports whether the caller may collect the request. One that another goroutine
// is waiting for is as good as spent.
func (h Request) live() bool { return h.r.serial == h.serial && h.r.waiter == nil }

// finish waits for a request and collects it.
func (e *Engine) finish(r *request, call string) (Status, error) {
	e.flushGathered()
	if r.holds > 0 {
		w := e.newWaiter(call)
		w.watch(r)
		e.await(w)
	}
	return e.collect(r)
}

// Wait blocks until the request is complete, and collects its result.
func (h Request) Wait() (Status, error) {
	if h.r == nil {
		return Status{}, nil
	}
	e := h.r.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	if !h.live() {
		return Status{}, ErrSpent
	}
	e.uncollected--
	return e.finish(h.r, "Wait")
}

// Test collects the result if the request is complete.
func (h Request) Test() (Status, bool, error) {
	if h.r == nil {
		return Status{}, true, nil
	}
	e := h.r.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	e.flushGathered()
	if h.live() && h.r.holds > 0 {
		e.pollOnce(h.r.peer)
	}
	if !h.live() {
		return Status{}, true, ErrSpent
	}
	if h.r.holds > 0 {
		return Status{}, false, nil
	}
	e.uncollected--
	st, err := e.collect(h.r)
	return st, true, err
}

// Done returns a channel that is closed when the request is complete.
func (h Request) Done() <-chan struct{} {
	if r := h.r; r != nil {
		e := r.engine
		e.mu.Lock()
		defer e.mu.Unlock()
		e.flushGathered()
		if r.serial == h.serial && r.holds > 0 {
			if r.done == nil {
				r.done = make(chan struct{})
				e.selected++
			}
			e.summon()
			return r.done
		}
	}
	done := make(chan struct{})
	close(done)
	return done
}

// Cancel ends a receive that has not been matched.
func (h Request) Cancel() {
	if h.r == nil {
		return
	}
	e := h.r.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case h.r.serial != h.serial:
	case h.r.entry.Queued():
		e.withdraw(h.r, ErrCanceled)
	case h.r.orphaned():
		h.r.err = ErrCanceled
	}
}

// WaitAll waits for every request, and joins their errors.
func WaitAll[H Handle](handles []H) error {
	sample := anyOf(handles)
	if sample == nil {
		return nil
	}
	e := sample.engine
	var errs []error
	e.mu.Lock()
	e.flushGathered()
	w := e.newWaiter("WaitAll")
	for _, handle := range handles {
		if h := Request(handle); h.r != nil && h.r.engine == e && h.live() && h.r.holds > 0 {
			w.watch(h.r)
		}
	}
	e.sleepOn(w)
	for _, handle := range handles {
		var err error
		switch h := Request(handle); {
		case h.r == nil:
		case h.r.engine != e:
			err = errTwoRanks
		case h.r.serial != h.serial || h.r.waiter != nil && h.r.waiter != w:
			err = ErrSpent
		case h.r.succeeded():
			e.uncollected--
			e.freeRequest(h.r)
		default:
			e.uncollected--
			_, err = e.collect(h.r)
		}
		if err != nil {
			errs = append(errs, err)
		}
	}
	e.freeWaiter(w)
	e.mu.Unlock()
	return errors.Join(errs...)
}
