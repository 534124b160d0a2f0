package device

import (
	"unsafe"

	"github.com/mpiwire/mpiwire/internal/progress"
)

// Request is a send or receive under way. It is a small value, and may be copied. It makes progress
// whether or not anybody waits. Once its result has been collected it is spent, and gives [ErrSpent].
// The zero Request is always complete.
type Request struct{ handle progress.Request }

func handles(reqs []Request) []progress.Request {
	return unsafe.Slice((*progress.Request)(unsafe.Pointer(unsafe.SliceData(reqs))), len(reqs))
}

// Wait blocks until the request is complete, and collects its result. A send's Status is zero.
func (r Request) Wait() (Status, error) {
	st, err := r.handle.Wait()
	return Status(st), err
}

// Test reports whether the request is complete and, if so, collects its result.
func (r Request) Test() (Status, bool, error) {
	st, done, err := r.handle.Test()
	return Status(st), done, err
}

// Done returns a channel, for select, that is closed when the request is complete.
// [Request.Wait] then collects the result.
func (r Request) Done() <-chan struct{} { return r.handle.Done() }

// Cancel ends a receive that has not been matched, with [ErrCanceled], also if its source has reached
// Finalize meanwhile. Any other request goes on. Either way, the result is still to be collected.
func (r Request) Cancel() { r.handle.Cancel() }

// WaitAll waits for every request, also after an error, and returns their errors joined.
func WaitAll(reqs ...Request) error { return progress.WaitAll(handles(reqs)) }

// TestAll is [WaitAll] if every request is complete. Otherwise it collects none, and reports false.
func TestAll(reqs ...Request) (bool, error) { return progress.TestAll(handles(reqs)) }

// WaitAny collects a request that is complete, zeroes its entry and returns its index.
// It skips zero entries, and returns -1 if there are no others.
func WaitAny(reqs []Request) (int, Status, error) {
	i, st, err := progress.WaitAny(handles(reqs))
	return i, Status(st), err
}

// TestAny is [WaitAny] if that would not wait, and then reports true. Otherwise it returns -1 and false.
func TestAny(reqs []Request) (int, Status, bool, error) {
	i, st, done, err := progress.TestAny(handles(reqs))
	return i, Status(st), done, err
}
