package device

import "github.com/mpiwire/mpiwire/internal/engine"

// Request is a send or receive under way. It is a small value, and may be copied. It makes progress
// whether or not anybody waits. Once its result has been collected it is spent, and gives [ErrSpent].
// The zero Request is always complete.
type Request engine.Request

// Wait blocks until the request is complete, and collects its result. A send's Status is zero.
func (r Request) Wait() (Status, error) {
	st, err := engine.Request(r).Wait()
	return Status(st), err
}

// Test reports whether the request is complete and, if so, collects its result.
func (r Request) Test() (Status, bool, error) {
	st, done, err := engine.Request(r).Test()
	return Status(st), done, err
}

// Done returns a channel, for select, that is closed when the request is complete.
// [Request.Wait] then collects the result.
func (r Request) Done() <-chan struct{} { return engine.Request(r).Done() }

// Cancel ends a receive that has not been matched, with [ErrCanceled], also if its source has reached
// Finalize meanwhile. Any other request goes on. Either way, the result is still to be collected.
func (r Request) Cancel() { engine.Request(r).Cancel() }

// WaitAll waits for every request, also after an error, and returns their errors joined.
//
//go:noinline // inlined, it makes its caller's slice escape
func WaitAll(reqs ...Request) error { return engine.WaitAll(reqs) }

// WaitAny collects a request that is complete, zeroes its entry and returns its index.
// It skips zero entries, and returns -1 if there are no others.
//
//go:noinline // likewise
func WaitAny(reqs []Request) (int, Status, error) {
	i, st, err := engine.WaitAny(reqs)
	return i, Status(st), err
}
