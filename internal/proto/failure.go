package proto

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/mpiwire/mpiwire/internal/transport"
	"github.com/mpiwire/mpiwire/internal/wire"
)

var (
	errDied       = errors.New("it was killed, or exited without Finalize")
	errLinkClosed = fmt.Errorf("its link closed: %w", errDied)
)

// Verdict is what is known of a rank whose link cannot be made or kept.
type Verdict uint8

// The verdicts.
const (
	MayBeAlive Verdict = iota
	// Vanished means that its host has refused a connection to it, or has fallen silent.
	// Past Finalize's barrier that is in order, so there it is no sign of death.
	Vanished
	Dead
)

// Drain fails a peer, once what it has sent has been read.
func (w *Worker) Drain(rank int, verdict Verdict, cause error) {
	p := &w.peers[rank]
	p.dead = p.dead || verdict == Dead || verdict == Vanished && w.leaving == nil
	w.drain(p, cause)
}

func (w *Worker) drain(p *peer, cause error) {
	if p.cause != nil || p == w.self || w.closing {
		return
	}
	if p.cause, p.expected = cause, true; p.first == nil && len(p.rails) == 0 {
		w.failPeer(p, cause)
		return
	}
	p.reach(draining)
	w.host.Draining(int(p.rank))
}

// Expire fails a draining peer, unless poll finds more in its lanes. It then asks the host for more time.
func (w *Worker) Expire(rank int, poll func(*Lane) bool) {
	p, moved := &w.peers[rank], false
	for l := range p.lanes {
		moved = poll(l) || moved
	}
	if moved && p.state != failed {
		w.host.Draining(rank)
	} else {
		w.failPeer(p, p.cause)
	}
}

// laneEnded is called when a lane has been read to its end.
func (w *Worker) laneEnded(l *Lane, cause error) {
	p, relayed := l.peer, l.path == Relayed
	// Past Finalize's barrier links close in the ordinary way, so there only a notice means death.
	p.dead = p.dead || (errors.Is(cause, io.EOF) || errors.Is(cause, transport.ErrVanished)) && !relayed && w.leaving == nil
	switch {
	case p.cause != nil:
		cause = p.cause
	case errors.Is(cause, io.EOF) && relayed:
		cause = errors.New("its link closed: it has died, or the rank that relays to it has")
	case errors.Is(cause, io.EOF):
		cause = errLinkClosed
	}
	w.detach(l)
	if relayed && w.leaving == nil && p.cause == nil {
		w.drain(p, cause) // a notice will soon say if it is the one that has died
		return
	}
	for range p.lanes {
		w.drain(p, cause) // a rail may still hold the end of a message
		return
	}
	w.failPeer(p, cause)
}

// failPeer ends everything that depends on a peer, and closes its links. If it has any,
// this happens only in Poll, Expire and Close, so the host may watch links between those.
func (w *Worker) failPeer(p *peer, cause error) {
	if p.state == failed {
		return
	}
	p.state, p.cause = failed, cause
	w.closeLanes(p)
	w.failTransfers(p)
	w.failed, w.troubles = append(w.failed, p), w.troubles+1

	told := map[*Group]bool{}
	w.withdrawWhere(func(r *Request) error {
		g := r.group
		switch {
		case g.place(p.rank) < 0:
		case g.carriesCollectives():
			return g.refusal()
		case r.peer == nil:
			told[g] = true
			fallthrough
		case r.peer == p:
			return g.blame(p, cause)
		}
		return nil
	})
	for g := range told {
		g.failuresSeen = len(w.failed)
	}
}

func (w *Worker) closeLanes(p *peer) {
	for _, l := range append(p.rails, p.first) {
		if l == nil {
			continue
		}
		w.detach(l)
		if l == p.first && !p.single.pulls.empty() {
			w.abandonPull(p)
		} else {
			l.link.Close()
		}
		for _, r := range append(l.staged, l.writing) {
			w.failTransfer(r)
		}
		if l.in.request != nil {
			w.failInbound(l.in.request)
		}
		if l.in.message != nil {
			w.freeMessage(l.in.message)
		}
		l.staged, l.rest, l.writing, l.in = nil, nil, nil, incoming{}
	}
}

func (w *Worker) failTransfers(p *peer) {
	p.single.helping = nil
	for !p.single.pulls.empty() {
		w.failInbound(p.single.pulls.pop())
	}
	p.control = fifo[frame]{}
	for !p.queue.empty() {
		w.failTransfer(p.queue.pop().request)
	}
	for !p.streams.empty() {
		w.failTransfer(p.streams.pop())
	}
	for _, r := range p.refs.requests {
		if r != nil && r.op == OpReceive {
			w.failInbound(r)
		} else {
			w.failTransfer(r)
		}
	}
	p.refs = refTable{}
}

// failTransfer releases one hold on a request, if there is one, whose peer has failed.
func (w *Worker) failTransfer(r *Request) {
	switch {
	case r == nil:
	case w.closing || w.leaving != nil && !errors.Is(w.leaving, ErrFinalized): // the job is being torn down
		w.fail(r, w.leaving)
	default:
		w.fail(r, r.group.blame(r.peer, r.peer.cause))
	}
}

func (w *Worker) failInbound(r *Request) {
	w.inbound--
	w.failTransfer(r)
}

// nextFailure returns a member's failure that the group has not been told of, or nil.
func (g *Group) nextFailure() error {
	for failed := g.worker.failed; g.failuresSeen < len(failed); {
		p := failed[g.failuresSeen]
		if g.failuresSeen++; g.place(p.rank) >= 0 {
			return g.blame(p, p.cause)
		}
	}
	return nil
}

// Lost returns the members that are known to be dead, in order.
func (g *Group) Lost() []int {
	var lost []int
	for rank := range g.size {
		if g.peers[rank].dead {
			lost = append(lost, rank)
		}
	}
	return lost
}

// unreportedDeaths returns an error for each death that no call has returned.
func (w *Worker) unreportedDeaths() error {
	var errs []error
	for i := range w.peers {
		if p := &w.peers[i]; p.dead && !p.reported {
			cause := cmp.Or(p.cause, errDied)
			errs = append(errs, &wire.PeerError{Rank: i, Err: fmt.Errorf("died before the end of Finalize: %w", cause)})
		}
	}
	return errors.Join(errs...)
}
