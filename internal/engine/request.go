package engine

import (
	"context"
	"errors"
	"fmt"

	"github.com/mpiwire/mpiwire/internal/match"
	"github.com/mpiwire/mpiwire/internal/wire"
)

type operation uint8

const (
	opSend operation = iota
	opReceive
	opProbe
	opMprobe
	opReceiveIfItFits // and otherwise opMprobe
)

// Status describes a received or probed message.
type Status struct{ Source, Tag, Len int }

// request is one operation. Whatever may touch its buffer has a hold on it: a queue, a lane,
// the peer through a ref. It is complete when the last hold is released.
type request struct {
	engine *Engine // never changes, so it may be read without the lock
	serial uint64  // rises with each reuse
	holds  int32
	op     operation
	sync   bool
	held   bool // a send that went as an offer only for want of credit
	ref    uint32
	waiter *waiter
	err    error
	done   chan struct{}
	scope  *scope
	next   *request
	group  *Group
	peer   *peer // nil for AnySource, until matched
	buf    []byte
	tag    int
	size   int // of the message
	set    *waitSet
	listed uintptr // the address of its entry in that set's slice

	entry match.Entry[request]

	moved      int    // bytes given to lanes, or taken from them, in a rendezvous
	address    uint64 // of an offer's bytes in the sender
	message    *message
	scopeIndex int
	parts      [][]byte // what a send has left to write, if it has no buf
	// orphanedUnder is the context of a receive whose source has reached Finalize. It can still cancel it.
	orphanedUnder context.Context
}

// Request is the caller's handle on a request.
type Request struct {
	r      *request
	serial uint64
}

// Handle is Request or a type defined as it.
type Handle interface {
	~struct {
		r      *request
		serial uint64
	}
}

// newRequest returns a request with one hold, which is the caller's.
func (e *Engine) newRequest(op operation, g *Group, buf []byte, tag int) *request {
	r := e.spareRequests
	if r == nil {
		r = &request{engine: e}
		r.entry.Owner = r
	} else {
		e.spareRequests = r.next
		e.spareCount--
	}
	r.holds, r.op, r.group, r.buf, r.tag = 1, op, g, buf, tag
	return r
}

func (e *Engine) handle(r *request) Request {
	if e.uncollected++; r.holds > 0 && !e.hurried.Load() && !r.group.carriesCollectives() {
		e.hurry()
	}
	return Request{r, r.serial}
}

func (e *Engine) release(r *request) {
	if r.holds--; r.holds == 0 {
		e.announce(r)
	}
}

// announce tells whoever waits for a request that it is complete.
func (e *Engine) announce(r *request) {
	if w := r.waiter; w != nil {
		if w.pending--; w.pending == 0 && w.list != nil {
			e.wake(w)
		}
	}
	if r.set != nil {
		r.set.complete.push(Request{r, r.serial})
	}
	if r.done != nil {
		close(r.done)
		r.done = nil
		e.selected--
		e.woke++
	}
}

// fail releases one hold, and makes err the result unless there is an earlier error.
func (e *Engine) fail(r *request, err error) {
	if r.err == nil {
		r.err = err
	}
	e.release(r)
}

// collect returns a complete request's result, and frees it.
func (e *Engine) collect(r *request) (st Status, err error) {
	switch {
	case r.op == opSend:
	case r.peer != nil:
		st = Status{r.group.place(r.peer.rank), r.tag, r.size}
	case r.err == nil:
		st = Status{ProcNull, AnyTag, 0}
	}
	if !r.succeeded() {
		st, err = e.collectError(r, st)
	}
	e.freeRequest(r)
	return st, err
}

// succeeded reports whether a complete request's result is no error.
func (r *request) succeeded() bool {
	return r.err == nil && (r.size <= len(r.buf) || r.op != opReceive)
}

func (e *Engine) freeRequest(r *request) {
	r.serial++
	r.buf, r.waiter, r.group, r.peer, r.size = nil, nil, nil, nil, 0
	if r.set != nil {
		e.leaveSet(r)
	}
	if e.spareCount < maxSpares {
		r.next, e.spareRequests = e.spareRequests, r
		e.spareCount++
	}
}

func (e *Engine) collectError(r *request, st Status) (Status, error) {
	err := r.err
	if ctx := r.orphanedUnder; ctx != nil && r.orphaned() && ctx.Err() != nil {
		err = ctx.Err()
	}
	r.err, r.orphanedUnder = nil, nil
	if err == nil {
		st.Len = len(r.buf)
		return st, fmt.Errorf("rank %d: %w: rank %d sent %d bytes with tag %d, and the buffer holds %d",
			r.group.rank, ErrTruncated, st.Source, r.size, st.Tag, st.Len)
	}
	r.group.noteReported(err)
	if blamed := finalizedPeer(err); blamed != nil {
		err = &wire.PeerError{Rank: blamed.Rank, Err: r.explainGoodbye(blamed.Rank)}
	}
	st.Len = 0
	return st, err
}

// finalizedPeer returns err if it says that a peer is in Finalize.
func finalizedPeer(err error) *wire.PeerError {
	if blamed, ok := err.(*wire.PeerError); ok && blamed.Err == ErrFinalized { //nolint:errorlint // ours is never wrapped here
		return blamed
	}
	return nil
}

// orphaned reports whether r is a receive that has ended with no match, as its source is in Finalize.
func (r *request) orphaned() bool { return r.op == opReceive && finalizedPeer(r.err) != nil }

// receives reports whether r takes the bytes of a message of that size.
func (r *request) receives(size int) bool {
	return r.op == opReceive || r.op == opReceiveIfItFits && size <= len(r.buf)
}

// noteReported records that a caller has been told of a peer's failure.
func (g *Group) noteReported(err error) {
	if blamed, ok := err.(*wire.PeerError); ok && blamed.Rank >= 0 && !errors.Is(err, ErrFinalized) { //nolint:errorlint // ours is never wrapped here
		g.peer(blamed.Rank).reported = true
	}
}
