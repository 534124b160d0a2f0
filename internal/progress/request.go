package progress

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/mpiwire/mpiwire/internal/proto"
)

var errTwoRanks = fmt.Errorf("%w: the requests belong to different ranks", proto.ErrInvalid)

// Request is the caller's handle on a request.
type Request struct {
	engine *Engine
	r      *proto.Request
	serial uint64
}

func (e *Engine) handle(r *proto.Request) Request {
	e.uncollected++
	return Request{e, r, r.Serial()}
}

// live reports whether the caller may collect the request. One that another goroutine
// is waiting for is as good as spent.
func (h Request) live() bool {
	return h.r.Serial() == h.serial && (h.r.Watcher == nil || h.r.Watcher.(*watch).waiter == nil)
}

// finish waits for a request, which ctx may cancel, and collects it.
func (e *Engine) finish(r *proto.Request, ctx context.Context, call string) (proto.Status, error) {
	if e.beginCall(); !r.Complete() && !e.tryPoll(r, e.looks(r.Peer(), briefLooks)) || r.Watcher != nil || ctx != nil {
		e.finishSlowly(r, ctx, call)
	}
	return e.worker.Collect(r)
}

func (e *Engine) finishSlowly(r *proto.Request, ctx context.Context, call string) {
	if ctx != nil && (!r.Complete() || !r.Succeeded()) {
		e.bind(r, ctx)
	}
	if !r.Complete() {
		e.waitFor(r, call)
	}
	if r.Watcher != nil {
		e.unwatch(r)
	}
}

// beginCall opens every call that polls or waits.
func (e *Engine) beginCall() {
	e.calls++
	e.worker.Flush()
}

func (e *Engine) collect(r *proto.Request) (proto.Status, error) {
	if r.Watcher != nil {
		e.unwatch(r)
	}
	return e.worker.Collect(r)
}

// Wait blocks until the request is complete, and collects its result.
func (h Request) Wait() (st proto.Status, err error) {
	e := h.engine
	if e == nil {
		return st, nil
	}
	if e.mu.Lock(); h.live() {
		e.uncollected--
		st, err = e.finish(h.r, nil, "Wait")
	} else {
		err = ErrSpent
	}
	e.mu.Unlock()
	return st, err
}

// Test collects the result if the request is complete.
func (h Request) Test() (st proto.Status, done bool, err error) {
	e := h.engine
	if e == nil {
		return st, true, nil
	}
	e.mu.Lock()
	if e.beginCall(); h.live() && !h.r.Complete() {
		e.pollOnce(h.r.Peer())
	}
	if !h.live() {
		done, err = true, ErrSpent
	} else if done = h.r.Complete(); done {
		e.uncollected--
		st, err = e.collect(h.r)
	}
	e.mu.Unlock()
	return st, done, err
}

var closed = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

// Done returns a channel that is closed when the request is complete.
func (h Request) Done() <-chan struct{} {
	e, r := h.engine, h.r
	if e == nil {
		return closed
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.beginCall(); h.live() && !r.Complete() && e.selected == 0 {
		e.tryBeforeSelecting(r)
	}
	if r.Serial() != h.serial || r.Complete() {
		return closed
	}
	w := e.watchOf(r)
	if w.done == nil {
		w.done = make(chan struct{})
		e.selected++
	}
	e.summon()
	return w.done
}

// Cancel ends a receive that has not been matched.
func (h Request) Cancel() {
	if e := h.engine; e != nil {
		e.mu.Lock()
		defer e.mu.Unlock()
		if h.r.Serial() == h.serial {
			e.worker.Cancel(h.r, proto.ErrCanceled)
		}
	}
}

// WaitAll waits for every request, and joins their errors.
func WaitAll(handles []Request) error {
	e := anyOf(handles).engine
	if e == nil {
		return nil
	}
	e.mu.Lock()
	e.beginCall()
	err := e.collectAll(handles)
	e.mu.Unlock()
	return err
}

// collectAll takes the requests in order. The later ones move on while it waits for one.
func (e *Engine) collectAll(handles []Request) error {
	var errs []error
	for handles = e.freeSuccesses(handles); len(handles) > 0; handles = e.freeSuccesses(handles[1:]) {
		switch h := handles[0]; {
		case h.engine == nil:
		case h.engine != e:
			errs = append(errs, errTwoRanks)
		case !h.live():
			errs = append(errs, ErrSpent)
		default:
			e.uncollected--
			if _, err := e.finish(h.r, nil, "WaitAll"); err != nil {
				errs = append(errs, err)
			}
		}
	}
	return errors.Join(errs...)
}

// freeSuccesses collects the leading requests that need nothing else, and returns the rest.
func (e *Engine) freeSuccesses(handles []Request) []Request {
	for i := range handles {
		h := &handles[i]
		if r := h.r; h.engine != e || r.Serial() != h.serial || !r.Complete() || r.Watcher != nil || !r.Succeeded() {
			return handles[i:]
		}
		e.uncollected--
		e.worker.Free(h.r)
	}
	return nil
}

// TestAll is WaitAll if that would not wait, and otherwise collects nothing.
func TestAll(handles []Request) (bool, error) {
	e := anyOf(handles).engine
	if e == nil {
		return true, nil
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.beginCall()
	pending := func(h Request) bool { return h.engine == e && h.live() && !h.r.Complete() }
	if i := slices.IndexFunc(handles, pending); i >= 0 {
		// The poll may let go of the lock, so every handle is looked at again.
		if e.pollOnce(handles[i].r.Peer()); pending(handles[i]) || slices.ContainsFunc(handles, pending) {
			return false, nil
		}
	}
	return true, e.collectAll(handles)
}
