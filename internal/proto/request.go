package proto

import (
	"errors"
	"fmt"

	"github.com/mpiwire/mpiwire/internal/match"
	"github.com/mpiwire/mpiwire/internal/wire"
)

// Op is what a request does.
type Op uint8

// The operations.
const (
	OpSend Op = iota
	OpReceive
	OpProbe
	OpMprobe
	OpReceiveIfItFits // and otherwise OpMprobe
)

// Status describes a received or probed message.
type Status struct{ Source, Tag, Len int }

// Watcher hears when a request is complete. It must not call the worker.
type Watcher interface{ Completed() }

// Request is one operation. Whatever may touch its buffer has a hold on it: a queue, a lane,
// the peer through a ref. It is complete when the last hold is released.
// It takes three cache lines.
type Request struct {
	serial uint64 // rises with each reuse
	holds  int32
	op     Op
	failed bool // rare.err is set
	sync   bool
	// heldBack marks a send that goes by rendezvous only for want of credit.
	heldBack bool
	// Watcher may be nil. Its owner clears it before Collect.
	Watcher Watcher
	group   *Group
	buf     []byte

	peer   *peer // nil for AnySource, until matched
	tag    int32
	source int32 // the rank in the group that a receive names, or negative
	size   int   // of the message
	rare   *rare
	next   *Request // among the spare ones
	entry  match.Entry[Request]
}

// rare is what few requests need. It stays with a request once that has had one.
type rare struct {
	err     error
	message *Message // that an Mprobe has claimed

	ref     uint32   // the peer's, in a rendezvous
	moved   int      // bytes given to lanes, or taken from them
	address uint64   // of the bytes in the sender, or 0
	parts   [][]byte // what a send has left to write, if it has no buf
}

func (r *Request) extra() *rare {
	if r.rare == nil {
		r.rare = new(rare)
	}
	return r.rare
}

// maxSpares bounds each free list, so that a burst does not pin its memory for ever.
const maxSpares = 1 << 17

// newRequest returns a request with one hold, which is the caller's.
func (g *Group) newRequest(op Op, buf []byte, tag int) *Request {
	g.worker.stock()
	r := g.worker.takeSpare()
	r.holds, r.op, r.group, r.buf, r.tag, r.source, r.peer, r.size = 1, op, g, buf, int32(tag), AnySource, nil, 0
	return r
}

// stock makes sure that there is a spare request.
func (w *Worker) stock() {
	if w.spareRequests == nil {
		w.restock()
	}
}

func (w *Worker) restock() {
	r := new(Request)
	r.entry.Owner, w.spareRequests, w.spareCount = r, r, 1
}

func (w *Worker) takeSpare() *Request {
	r := w.spareRequests
	w.spareRequests = r.next
	w.spareCount--
	return r
}

// SentRequest stands for a send that was complete at once.
func (w *Worker) SentRequest() *Request {
	if w.spareRequests == nil {
		r := new(Request)
		r.entry.Owner = r
		return r
	}
	r := w.takeSpare()
	r.op = OpSend
	return r
}

// Serial changes when the request is collected.
func (r *Request) Serial() uint64 { return r.serial }

// Complete reports whether the request may be collected.
func (r *Request) Complete() bool { return r.holds == 0 }

// Posted reports whether the request is a receive or probe that waits for a match.
func (r *Request) Posted() bool { return r.entry.Queued() }

// Peer is the other side's rank in the job, or -1 if that is not known. The request is not complete.
func (r *Request) Peer() int {
	if r.peer == nil {
		return -1
	}
	return int(r.peer.rank)
}

// PeerIsBusy reports whether output to that side waits for Push.
func (r *Request) PeerIsBusy() bool { return r.peer != nil && r.peer.busy }

func (w *Worker) release(r *Request) {
	if r.holds--; r.holds == 0 && r.Watcher != nil {
		r.Watcher.Completed()
	}
}

// setError makes err the result, unless it is nil or there is an earlier error.
func (r *Request) setError(err error) {
	if err != nil && !r.failed {
		r.failed, r.extra().err = true, err
	}
}

// fail sets an error, and releases one hold.
func (w *Worker) fail(r *Request, err error) {
	r.setError(err)
	w.release(r)
}

// Cancel ends a receive or probe with err, unless it has been matched. One whose source has
// left has no match either, so Cancel wins over that error.
func (w *Worker) Cancel(r *Request, err error) {
	if r.Posted() {
		w.withdraw(r, err)
	} else if r.failed && r.op != OpSend && finalizedPeer(r.rare.err) != nil {
		r.rare.err = err
	}
}

// Succeeded reports whether a complete request's result is no error.
func (r *Request) Succeeded() bool { return !r.failed && (r.op != OpReceive || r.size <= len(r.buf)) }

// Collect returns a complete request's result, and frees it.
func (w *Worker) Collect(r *Request) (Status, error) {
	if r.op != OpReceive || r.peer == nil || !r.Succeeded() {
		return w.collectOther(r)
	}
	st := Status{r.group.sourceOf(r), int(r.tag), r.size}
	w.Free(r)
	return st, nil
}

// sourceOf gives the rank, in the group, that a receive has matched.
func (g *Group) sourceOf(r *Request) int {
	if r.source < 0 {
		return g.place(r.peer.rank)
	}
	return int(r.source)
}

func (w *Worker) collectOther(r *Request) (st Status, err error) {
	switch {
	case r.op == OpSend:
	case r.peer != nil:
		st = Status{r.group.place(r.peer.rank), int(r.tag), r.size}
	case !r.failed:
		st = Status{ProcNull, AnyTag, 0}
	}
	if !r.Succeeded() {
		st, err = r.takeError(st)
	}
	w.Free(r)
	return st, err
}

// Free is Collect for a request that has succeeded, and whose status nobody wants.
func (w *Worker) Free(r *Request) {
	r.serial++
	if r.buf, r.group = nil, nil; w.spareCount < maxSpares {
		r.next, w.spareRequests = w.spareRequests, r
		w.spareCount++
	}
}

func (r *Request) takeError(st Status) (Status, error) {
	if !r.failed {
		st.Len = len(r.buf)
		return st, fmt.Errorf("rank %d: %w: rank %d sent %d bytes with tag %d, and the buffer holds %d",
			r.group.rank, ErrTruncated, st.Source, r.size, st.Tag, st.Len)
	}
	err := r.rare.err
	r.failed, r.rare.err, r.rare.parts = false, nil, nil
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

// receives reports whether r takes the bytes of a message of that size.
func (r *Request) receives(size int) bool {
	return r.op == OpReceive || r.op == OpReceiveIfItFits && size <= len(r.buf)
}

// noteReported records that a caller has been told of a peer's failure.
func (g *Group) noteReported(err error) {
	if blamed, ok := err.(*wire.PeerError); ok && blamed.Rank >= 0 && !errors.Is(err, ErrFinalized) { //nolint:errorlint // ours is never wrapped here
		g.peers[blamed.Rank].reported = true
	}
}
