package proto

import "github.com/mpiwire/mpiwire/internal/transport"

// peerState only ever rises.
type peerState uint8

const (
	unlinked peerState = iota
	dialing
	linked
	draining // it will fail with peer.cause, once its lanes have been read out
	left     // it has said goodbye, so no more envelopes will come
	failed
)

// peer is what this rank keeps for another, or for itself.
type peer struct {
	// direct is the first lane's link while a frame may go straight to it, and nil while any must wait.
	direct    transport.Link
	state     peerState
	busy      bool // in worker.busy
	gathering bool // in worker.gathering
	rank      int32
	Route
	credit  int    // 0 <= credit <= tuning.Credit: what we may still send eagerly
	owed    int    // the peer's credit that has been freed here, and not yet returned
	held    int    // the peer's credit that its unexpected messages take up here
	epoch   uint64 // of the last Isend
	burst   int    // Isends in that epoch
	traffic Traffic

	first *Lane   // carries every kind of frame; nil until the link is made
	rails []*Lane // on further interfaces; they carry kindData alone

	// Frames wait here for the first lane. Fragments may take any lane. See pushLane.
	control    fifo[frame]    // answers, credit and the like
	queue      fifo[frame]    // envelopes, and what keeps its order among them
	streams    fifo[*Request] // sends that have had their CTS, in rotation
	queueShare int            // the bytes that queue may write before the next fragment
	refs       refTable
	single     singleCopies

	cause     error // of its failure
	expected  bool  // the failure was announced, by Drain or a lane's end
	knownDead *peer // a rank whose death it knew of when it left, or nil
	dead      bool
	reported  bool // a call has returned its failure
}

func (p *peer) reach(state peerState) { p.state = max(p.state, state) }

// absence says why a peer that has left or failed sends and takes no more envelopes.
func (p *peer) absence() error {
	if p.state == left {
		return ErrFinalized
	}
	return p.cause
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

// Traffic returns the counts for one rank of the group.
func (g *Group) Traffic(rank int) Traffic { return g.peers[rank].traffic }

// Lane is one link to a peer, with the frames that are part-way along it.
type Lane struct {
	ID   int // the host's name for it
	link transport.Link
	peer *peer
	path Path
	// closed lanes are neither read nor written.
	closed bool

	in incoming

	rest      []byte     // of the payload being written
	writing   *Request   // whose that is, or nil; it has a hold
	note      note       // the payload, if it is a note
	unflushed bool       // the link has taken frames since its last Flush that reported true
	staged    []*Request // each has a hold until the next
}

// Path says how a link reaches its peer.
type Path uint8

// The paths.
const (
	Direct  Path = iota
	Relayed      // through a third rank, so its end does not prove the peer dead
	Rail         // on a further interface, beside a direct link
)

func (p *peer) lanes(yield func(*Lane) bool) {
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
func (w *Worker) connect(p *peer) {
	if p.state == unlinked {
		p.state = dialing
		w.host.Dial(int(p.rank))
	}
}

// Wants reports whether Attach may be given such a link.
func (w *Worker) Wants(rank int, path Path) bool {
	p := &w.peers[rank]
	return !w.closing && p.state != failed && (path == Rail || p.first == nil)
}

// Attach takes over a finished link.
func (w *Worker) Attach(rank int, link transport.Link, path Path, id int) *Lane {
	p := &w.peers[rank]
	l := &Lane{ID: id, link: link, peer: p, path: path}
	if path == Rail {
		p.rails, p.EagerLimit = append(p.rails, l), min(p.EagerLimit, w.tuning.RailFragment)
	} else {
		p.first, p.single.memory = l, link.Memory()
		p.reach(linked)
		w.markBusy(p) // so that nothing overtakes what has been queued
		if w.leaving != nil {
			w.sayGoodbye(p)
		}
	}
	w.Push()
	return l
}

// detach stops the use of a lane.
func (w *Worker) detach(l *Lane) {
	if !l.closed {
		if l.closed = true; l == l.peer.first {
			l.peer.direct = nil
		}
		w.host.Detached(l)
	}
}
