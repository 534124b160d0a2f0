package engine

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mpiwire/mpiwire/internal/wire"
	"github.com/mpiwire/mpiwire/sock"
)

// DrainGrace is how long a doomed peer's link may be silent before we stop waiting for its end.
const DrainGrace = 300 * time.Millisecond

var (
	errDied       = errors.New("it was killed, or exited without Finalize")
	errLinkClosed = fmt.Errorf("its link closed: %w", errDied)
)

// Died reports that a rank is dead. What it had sent is read first.
func (e *Engine) Died(rank int, cause error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	p := &e.peers[rank]
	p.dead = true
	e.doom(p, cause)
}

// Vanished reports that a rank's host has refused a connection to it, or has fallen silent.
// Past Finalize's barrier that is in order, so there only a notice means death.
func (e *Engine) Vanished(rank int, cause error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	p := &e.peers[rank]
	p.dead = p.dead || e.leaving == nil
	e.doom(p, cause)
}

// Break reports that a rank's link cannot be made or kept. The rank itself may be alive.
func (e *Engine) Break(rank int, cause error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.doom(&e.peers[rank], cause)
}

func (e *Engine) doom(p *peer, cause error) {
	if p.doom != nil || p.failure != nil || p == e.self || e.closing {
		return
	}
	p.doom = cause
	if p.first == nil && len(p.rails) == 0 {
		e.failPeer(p, cause)
		return
	}
	p.grace = time.AfterFunc(DrainGrace, func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		p.overdue, e.overdue, e.pollDebt = true, true, pollEvery
		e.summon()
	})
}

// failOverdue fails the doomed peers whose links have nothing more.
func (e *Engine) failOverdue() {
	e.overdue = false
	for i := range e.peers {
		p := &e.peers[i]
		if !p.overdue || p.failure != nil {
			continue
		}
		p.overdue = false
		moved := false
		for l := range p.lanes {
			l.link.Notice()
			moved = e.drain(l, nil) || moved
		}
		if moved {
			p.grace.Reset(DrainGrace)
		} else {
			e.failPeer(p, p.doom)
		}
	}
}

// laneEnded is called when a lane has been read to its end.
func (e *Engine) laneEnded(l *lane, cause error) {
	p := l.peer
	hungUp := errors.Is(cause, io.EOF) || errors.Is(cause, unix.ECONNRESET)
	if hungUp {
		cause = errLinkClosed
		if l.relayed {
			cause = errors.New("its link closed: it has died, or the rank that relays to it has")
		}
	}
	if p.doom != nil {
		cause = p.doom
	}
	// Past Finalize's barrier links close in the ordinary way, so there only a notice means death.
	p.dead = p.dead || (hungUp || sock.Vanished(cause)) && !l.relayed && e.leaving == nil
	e.detach(l)
	if l.relayed && e.leaving == nil && p.doom == nil {
		e.doom(p, cause) // a notice will soon say if it is the one that has died
		return
	}
	for range p.lanes {
		e.doom(p, cause) // another card may still hold the end of a message
		return
	}
	e.failPeer(p, cause)
}

// failPeer ends everything that depends on a peer, and closes its links. If it has any,
// only whoever may read links calls this.
func (e *Engine) failPeer(p *peer, cause error) {
	if p.failure != nil {
		return
	}
	if e.leaving == nil {
		e.config.Log.Debug("peer failed", "peer", p.rank, "cause", cause)
	}
	p.failure, p.gone, p.ring = cause, cause, nil
	if p.grace != nil {
		p.grace.Stop()
	}
	e.closeLanes(p)
	e.failTransfers(p)
	e.failed, e.troubled = append(e.failed, p), true

	told := map[*Group]bool{}
	e.withdrawWhere(func(r *request) error {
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
		g.failuresSeen = len(e.failed)
	}
}

func (e *Engine) closeLanes(p *peer) {
	for _, l := range append(p.rails, p.first) {
		if l == nil {
			continue
		}
		e.detach(l)
		if l == p.first && !p.single.pulls.empty() {
			e.abandonPull(p)
		} else {
			l.link.Close()
		}
		for _, r := range append(l.staged, l.out.request) {
			e.failTransfer(r)
		}
		if l.in.request != nil {
			e.failInbound(l.in.request)
		}
		if l.in.message != nil {
			e.freeMessage(l.in.message)
		}
		l.staged, l.rest, l.out, l.in = nil, nil, frame{}, incoming{}
	}
}

func (e *Engine) failTransfers(p *peer) {
	p.single.helping = nil
	for !p.single.pulls.empty() {
		e.failInbound(p.single.pulls.pop())
	}
	p.control = fifo[frame]{}
	for !p.queue.empty() {
		e.failTransfer(p.queue.pop().request)
	}
	for !p.streams.empty() {
		e.failTransfer(p.streams.pop())
	}
	for _, r := range p.refs.requests {
		if r != nil && r.op == opReceive {
			e.failInbound(r)
		} else {
			e.failTransfer(r)
		}
	}
	p.refs = refTable{}
}

// failTransfer releases one hold on a request, if there is one, whose peer has failed.
func (e *Engine) failTransfer(r *request) {
	switch {
	case r == nil:
	case e.closing || e.leaving != nil && !errors.Is(e.leaving, ErrFinalized): // the job is being torn down
		e.fail(r, e.leaving)
	default:
		e.fail(r, r.group.blame(r.peer, r.peer.failure))
	}
}

func (e *Engine) failInbound(r *request) {
	e.inbound--
	e.failTransfer(r)
}

// nextFailure returns a member's failure that the group has not been told of, or nil.
func (g *Group) nextFailure() error {
	for failed := g.engine.failed; g.failuresSeen < len(failed); {
		p := failed[g.failuresSeen]
		if g.failuresSeen++; g.place(p.rank) >= 0 {
			return g.blame(p, p.failure)
		}
	}
	return nil
}

// Lost returns the members that are known to be dead, in order.
func (g *Group) Lost() []int {
	g.engine.mu.Lock()
	defer g.engine.mu.Unlock()
	var lost []int
	for rank := range g.size {
		if g.peer(rank).dead {
			lost = append(lost, rank)
		}
	}
	return lost
}

// unreportedDeaths returns an error for each death that no call has returned.
func (e *Engine) unreportedDeaths() error {
	var errs []error
	for i := range e.peers {
		if p := &e.peers[i]; p.dead && !p.reported {
			cause := cmp.Or(p.doom, p.failure, errDied)
			errs = append(errs, &wire.PeerError{Rank: i, Err: fmt.Errorf("died before the end of Finalize: %w", cause)})
		}
	}
	return errors.Join(errs...)
}
