package engine

import (
	"slices"
	"time"

	"github.com/mpiwire/mpiwire/shmq"
)

// peer is what this rank keeps for another, or for itself.
type peer struct {
	rank       int32
	first      *lane      // carries every kind of frame; nil until the link is made
	ring       *shmq.Link // first's link, if that is shared memory and the peer is not gone
	rails      []*lane    // on further cards; they carry kindData alone
	eagerLimit int
	credit     int    // 0 <= credit <= engine.credit: what we may still send eagerly
	owed       int    // the peer's credit that has been freed here, and not yet returned
	held       int    // the peer's credit that its unexpected messages take up here
	epoch      uint64 // of the last write-through; see gathers
	dialed     bool
	busy       bool // in engine.busy
	traffic    Traffic

	// These wait for the first lane, but that fragments take any. See pushLane.
	control    fifo[frame]    // answers, credit and the like
	queue      fifo[frame]    // envelopes, and what keeps its order among them
	streams    fifo[*request] // accepted sends with fragments left, in turns
	queueShare int            // the bytes that queue may write before the next fragment
	refs       refTable
	single     singleCopies

	gone   error // why no more envelopes will come from it: it finalized, or failed
	mourns *peer // whose death it knew of when it finalized, or nil
	// A peer that is doomed fails once its lanes have been read out.
	doom     error
	grace    *time.Timer
	overdue  bool // the grace period has run out
	failure  error
	dead     bool
	reported bool // a call has returned its failure
}

// Traffic counts the messages exchanged with one peer, collectives' included.
type Traffic struct {
	MessagesSent, BytesSent         uint64
	MessagesReceived, BytesReceived uint64
}

func (t *Traffic) sent(size int) {
	t.MessagesSent++
	t.BytesSent += uint64(size)
}

func (t *Traffic) received(size int) {
	t.MessagesReceived++
	t.BytesReceived += uint64(size)
}

// lane is one link to a peer, with the frames that are part-way along it.
type lane struct {
	link    Link
	ring    *shmq.Link // the same link, if it is shared memory
	peer    *peer
	events  uint32 // what epoll reports
	closed  bool
	relayed bool // through a third rank, so its end does not prove the peer dead

	in incoming

	out       frame      // being written, if len(rest) > 0
	rest      []byte     // of its payload
	unflushed bool       // the link holds frames that Flush has not confirmed
	staged    []*request // each has a hold until then
}

func (p *peer) lanes(yield func(*lane) bool) {
	if p.first != nil && !p.first.closed && !yield(p.first) {
		return
	}
	for _, l := range p.rails {
		if !l.closed && !yield(l) {
			return
		}
	}
}

// connect asks for the peer's link, unless that has been done.
func (e *Engine) connect(p *peer) {
	if !p.dialed && p != e.self {
		p.dialed = true
		e.config.Dial(int(p.rank))
	}
}

// Path says how a link reaches its peer.
type Path int

// The paths.
const (
	Direct  Path = iota
	Relayed      // through a third rank
	Rail         // on a further card, beside a direct link
)

// Attach takes over a finished link.
func (e *Engine) Attach(rank int, link Link, path Path) {
	rail := path == Rail
	e.mu.Lock()
	defer e.mu.Unlock()
	p := &e.peers[rank]
	if e.closing || p.failure != nil || !rail && p.first != nil {
		link.Close()
		return
	}
	l := &lane{link: link, peer: p, relayed: path == Relayed}
	if err := e.events.add(l); err != nil {
		link.Close()
		e.doom(p, err)
		return
	}
	fd := link.Descriptor()
	e.lanes = append(e.lanes, make([]*lane, max(fd+1-len(e.lanes), 0))...)
	e.lanes[fd] = l
	if l.ring, _ = link.(*shmq.Link); l.ring != nil {
		e.rings = append(slices.Clip(e.rings), l)
	} else {
		e.sockets++
	}
	if rail {
		p.rails, p.eagerLimit = append(p.rails, l), railFragment
	} else {
		p.first, p.ring, p.dialed = l, l.ring, true
		if e.leaving != nil {
			e.sayGoodbye(p)
		}
	}
	e.push(p)
	e.summon()
}

// detach stops polling a lane. Only whoever may read links calls it.
func (e *Engine) detach(l *lane) {
	if l.closed {
		return
	}
	l.closed = true
	e.events.remove(l)
	e.lanes[l.link.Descriptor()] = nil
	if l.ring != nil {
		e.rings = slices.DeleteFunc(slices.Clone(e.rings), func(other *lane) bool { return other == l })
	} else {
		e.sockets--
	}
}

// Traffic returns the counts for one rank of the group.
func (g *Group) Traffic(rank int) Traffic {
	g.engine.mu.Lock()
	defer g.engine.mu.Unlock()
	return g.peer(rank).traffic
}
