// Package proto is MPI's point-to-point protocol, as a state machine: requests, matching, eager and
// rendezvous sends, credit and failure. It has no lock, clock, goroutine or system call, and does not
// know which kind of link it has. Its caller serializes all calls, and decides when links are read.
//
// A message goes send.go → link → deliver.go, and waits in receive.go if it has no receive yet.
// One that is large, or past its sender's credit, takes a turn through rendezvous.go.
package proto

import (
	"errors"

	"github.com/mpiwire/mpiwire/internal/match"
)

// The errors that callers test for.
var (
	ErrInvalid   = errors.New("invalid argument")
	ErrTruncated = errors.New("message truncated")
	ErrCanceled  = errors.New("receive canceled")
	ErrFinalized = errors.New("called Finalize")
)

// Host is what a worker asks of the runtime around it. No method may call the worker back.
type Host interface {
	// Dial asks, once a peer, for a link. It leads to Attach or Drain.
	Dial(rank int)
	// OutputWaits asks for Flush and Push to be called soon.
	OutputWaits()
	// Detached says that a lane is not to be polled again. Its link is closed later.
	Detached(l *Lane)
	// Draining asks for Expire to be called when the peer's links have had time to be read out.
	Draining(rank int)
	// Later runs wait, which blocks, and after it then, as a call of the worker.
	Later(wait, then func())
	// CreditLow says that unreceived messages take up over half of some peer's credit.
	CreditLow()
}

// Tuning holds the sizes that depend on the machine. Tests make them tiny.
type Tuning struct {
	// Credit is each sender's share of what a rank holds in unexpected messages. All ranks have the same.
	Credit int
	// A rendezvous moves in fragments of this size or, over several interfaces, of the smaller.
	Fragment, RailFragment int
	// SingleCopyFrom is the size from which a sender offers its memory, over a link that can reach it.
	SingleCopyFrom int
	NoSingleCopy   bool // nor does it take up such an offer
	// A single copy moves this much of one message before the next has its time slice. The two ranks
	// wait for each other at the end of a slice, so those are long while no other message waits.
	LonePull, SharedPull int
}

// Route is what is known of the way to a peer before there is a link.
type Route struct {
	// EagerLimit is the size up to which a message goes without waiting for its receive.
	EagerLimit int
	// GatherAfter is how many Isends in a row go at once, before the next wait for each other.
	GatherAfter int
	// HasMemory says that the link will reach the peer's memory.
	HasMemory bool
}

// Config describes a rank.
type Config struct {
	Rank   int
	Routes []Route // to each rank of the job
	Sync   bool    // every send of the program's is synchronous
	Tuning
}

// Worker is one rank's side of the protocol.
type Worker struct {
	host   Host
	tuning Tuning
	sync   bool
	peers  []peer
	self   *peer
	world  *Group

	posted     match.Receives[Request]
	probes     match.Receives[Request]
	unexpected match.Messages[Message]
	claimed    match.Messages[Message] // by Mprobe, and not yet received
	comms      communicators
	blocking   Request // see Expect

	epoch     uint64  // counts calls of Flush
	gathering []*peer // whose links may hold frames back until then
	busy      []*peer // with output that waits for room, or a single copy under way

	inbound int    // holds on matched receives, by lanes, refs and single copies
	frames  uint64 // counts frames read

	spareRequests *Request
	spareCount    int
	spareMessages []*Message
	buffers       bufferPool

	failed  []*peer            // in order of failure
	ended   map[uint64]*Ending // contexts that take no more messages
	leaving error              // why new calls are refused
	closing bool
	// troubles counts the changes to the three above, so that a group looks at them only after one.
	troubles int
}

// New returns a worker that has no links yet.
func New(config Config, host Host) *Worker {
	w := &Worker{
		host: host, tuning: config.Tuning, sync: config.Sync, peers: make([]peer, len(config.Routes)), epoch: 1, ended: map[uint64]*Ending{},
		comms: communicators{known: map[uint64]*communicator{}, early: map[uint64]Split{}, strays: map[uint64]int32{}},
	}
	all := make([]*peer, len(w.peers))
	for rank, route := range config.Routes {
		w.peers[rank], all[rank] = peer{rank: int32(rank), credit: config.Credit, Route: route}, &w.peers[rank]
	}
	w.self = &w.peers[config.Rank]
	w.self.state = linked
	w.world = w.register(Group{size: len(w.peers), rank: config.Rank, peers: all})
	return w
}

// World is the group of all ranks.
func (w *Worker) World() *Group { return w.world }

// Frames counts the frames that have arrived, but for questions that a stuck rank keeps asking.
func (w *Worker) Frames() uint64 { return w.frames }

// Receiving reports whether a matched receive still waits for bytes.
func (w *Worker) Receiving() bool { return w.inbound > 0 }
