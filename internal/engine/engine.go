// Package engine turns links into MPI point-to-point: matching, the eager and rendezvous
// protocols, flow control, progress and failure, each written once for every transport.
//
// A message goes send.go → output.go → link → input.go → receive.go. One that is large, or past
// its sender's credit, takes a turn through rendezvous.go, and single.go if it is copied once.
// progress.go and background.go decide who reads the links, and when.
package engine

import (
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mpiwire/mpiwire/internal/match"
	"github.com/mpiwire/mpiwire/internal/wire"
)

// The errors that callers test for.
var (
	ErrInvalid   = errors.New("invalid argument")
	ErrTruncated = errors.New("message truncated")
	ErrCanceled  = errors.New("receive canceled")
	ErrSpent     = errors.New("request or message already used")
	ErrFinalized = errors.New("called Finalize")
)

// Link carries frames to and from one peer, in order. No method blocks.
// Ready may run beside the writing methods; all other calls are serialized.
type Link interface {
	// Write starts a frame, and returns how much of the payload it took. If !ok, it took nothing.
	Write(h wire.Header, payload []byte) (n int, ok bool)
	// WriteRest takes more of the payload. No frame may start before all of it is taken.
	WriteRest(rest []byte) int
	// Flush reports whether all that was taken would reach the peer if this process ended now.
	Flush() bool

	// Ready is a hint that Next or Read has something. It does not stay true on a silent link.
	Ready() bool
	// Next returns a header, if one has arrived. The last frame's payload must have been read.
	Next() (wire.Header, bool)
	// Read takes what has arrived of the payload. dst must not reach past its end.
	Read(dst []byte) int
	// Err says why nothing more will arrive. It counts only after Next or Read has come up short.
	Err() error

	// Descriptor is what epoll watches, and Notice is called when that reports an event.
	Descriptor() int
	Notice()
	// Arm makes the descriptor report new frames, and room too if wanted, as the events returned.
	Arm(wantRoom bool) uint32
	Disarm()

	CloseWrite()
	Close()
}

// Config is all that an engine knows of the world.
type Config struct {
	Rank int
	// Shared says for each rank of the job whether its link will be shared memory.
	Shared []bool
	// Dial asks, once a peer, for a link. It must not block, and leads to Attach or Break.
	Dial func(peer int)
	// GaveUp has every other rank's EndContext called.
	GaveUp func(Ending)

	Crowded   bool // the host has more ranks than processors
	InProcess bool // other ranks run in this process
	RingSize  int  // of each link in shared memory

	NoSingleCopy, PreferSingleCopy bool

	Sync  bool          // every send of the user's is synchronous
	Stall time.Duration // report a call that waits longer; 0 for never
	Warn  func(text string)
	Log   *slog.Logger
}

// Engine is one rank. Its methods may be called from any goroutine.
type Engine struct {
	config         Config
	world          *Group
	self           *peer
	credit         int // each sender's share of eagerBudget
	singleCopyFrom int
	crowd          crowd
	events         *epoll
	buffers        bufferPool

	active     atomic.Bool // the links have been polled since the background last looked
	hurried    atomic.Bool // hurry has been called since then
	tick       *time.Timer
	summons    chan struct{} // brings the background before its time
	stopped    chan struct{} // closed when the background has ended
	abandoning sync.WaitGroup

	mu mutex // guards all below, and every peer, lane, request, message and waiter

	peers      []peer
	posted     match.Receives[request]
	probes     match.Receives[request]
	unexpected match.Messages[message]
	claimed    match.Messages[message] // by Mprobe, and not yet received
	comms      communicators
	scopes     map[<-chan struct{}]*scope
	met        map[<-chan struct{}]bool // contexts that have had a scope

	lanes    []*lane // by descriptor
	rings    []*lane // those in shared memory; replaced, never edited, as the poller peeks unlocked
	sockets  int
	busy     []*peer // with output or a single copy under way
	latest   *peer   // who sent the last frame
	inbound  int     // holds on matched receives, by lanes, refs and single copies
	epoch    uint64  // counts blocking calls; see gathers
	frames   uint64  // counts frames read
	pollDebt int     // passes since epoll was asked
	overdue  bool    // a peer has overdue set

	polling  bool // a waiter has the poller's role: nobody else reads links
	watching bool // the links are armed, and the background sleeps on them
	woke     int  // counts goroutines made runnable
	waking   int  // waiters that have been woken and have not run yet
	fresh    []*waiter
	tired    []*waiter
	selected int // requests that a Done channel waits for
	waitSets map[uintptr]*waitSet

	spareRequests *request
	spareCount    int
	spareMessages *message
	spareMsgCount int
	spareClaims   *claim
	spareWaiters  []*waiter
	uncollected   int // requests handed out and not yet spent

	failed   []*peer            // in order of failure
	ended    map[uint64]*Ending // contexts that take no more messages
	watchdog watchdog
	leaving  error // why new calls are refused
	closing  bool
	// troubled is set with leaving, and with the first of failed or ended. Until then no group
	// refuses calls, unless it has been freed.
	troubled bool
}

// New starts an engine.
func New(config Config) (*Engine, error) {
	events, err := newEpoll()
	if err != nil {
		return nil, err
	}
	size := len(config.Shared)
	e := &Engine{
		config: config, events: events, credit: eagerBudget / size,
		tick: time.NewTimer(backgroundTick), summons: make(chan struct{}, 1), stopped: make(chan struct{}),
		peers: make([]peer, size), epoch: 1, singleCopyFrom: singleCopyFrom(config),
		scopes: map[<-chan struct{}]*scope{}, met: map[<-chan struct{}]bool{}, ended: map[uint64]*Ending{},
		comms:    communicators{known: map[uint64]*communicator{}, early: map[uint64]Split{}, strays: map[uint64]int32{}},
		waitSets: map[uintptr]*waitSet{},
	}
	for rank := range e.peers {
		p := &e.peers[rank]
		p.rank, p.credit, p.eagerLimit = int32(rank), e.credit, socketEagerLimit
		if config.Shared[rank] {
			p.eagerLimit = min(ringEagerLimit, e.singleCopyFrom-1)
		}
	}
	e.crowd.present.Store(config.Crowded)
	e.crowd.fixed = config.InProcess
	e.self = &e.peers[config.Rank]
	e.world = e.register(Group{size: size, rank: config.Rank})
	go e.background()
	return e, nil
}

// World is the group of all ranks.
func (e *Engine) World() *Group { return e.world }
