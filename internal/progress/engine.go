// Package progress drives the protocol. It has the rank's one lock, decides which goroutine polls,
// spins and sleeps, and wakes those that wait. It knows nothing of frames.
//
// A call (calls.go) takes the lock and asks package proto to start a request. To wait for that, it
// first tries the likely link for a moment (poll.go), and then becomes a waiter (waiter.go).
// While no call polls, a goroutine in the background does (background.go).
package progress

import (
	"errors"
	"sync"
	"time"

	"github.com/mpiwire/mpiwire/internal/proto"
	"github.com/mpiwire/mpiwire/internal/sys"
)

// ErrSpent is a handle whose result has been collected.
var ErrSpent = errors.New("request or message already used")

// Config is all that an engine knows of the world.
type Config struct {
	Rank int
	// Shared says for each rank of the job whether its link will be shared memory.
	Shared []bool
	// Dial asks, once a peer, for a link. It must not block, and leads to Attach or Drain.
	Dial func(peer int)
	// GaveUp has every other rank's EndContext called.
	GaveUp func(proto.Ending)

	Crowded    bool // the host has more ranks than processors
	InProcess  bool // other ranks run in this process
	LocalRanks int  // that share memory with this one, itself included

	NoSingleCopy, PreferSingleCopy bool

	Sync  bool          // every send of the user's is synchronous
	Stall time.Duration // report a call that waits longer; 0 for never
	Warn  func(text string)
}

// Engine is one rank. Its methods may be called from any goroutine.
type Engine struct {
	config Config
	crowd  crowd
	events *sys.Poller
	background

	mu mutex // guards all below, and all that the worker has

	worker *proto.Worker
	links
	waiters
	calls       uint64 // counts those that poll or wait
	uncollected int    // requests handed out and not yet spent
	closing     bool

	spareWatches []*watch
	spareSet     *waitSet
	spareClaims  *claim
	waitSets     map[uintptr]*waitSet
	scopes       scopes
	collector    collector
	watchdog     watchdog
	abandoning   sync.WaitGroup
}

// New starts an engine.
func New(config Config) (*Engine, error) {
	events, err := sys.NewPoller()
	if err != nil {
		return nil, err
	}
	e := &Engine{
		config: config, events: events, waitSets: map[uintptr]*waitSet{}, links: links{first: make([]*link, len(config.Shared))},
		background: background{tick: time.NewTimer(backgroundTick), summons: make(chan struct{}, 1), stopped: make(chan struct{})},
	}
	e.worker = proto.New(config.forProtocol(), (*host)(e))
	e.crowd.present.Store(config.Crowded)
	e.crowd.fixed = config.InProcess
	go e.runBackground()
	return e, nil
}

// World is the communicator of all ranks.
func (e *Engine) World() Comm { return Comm{engine: e, group: e.worker.World()} }

// host is the engine as the protocol sees it. Its methods are called with the lock held.
type host Engine

func (h *host) Dial(rank int)          { h.config.Dial(rank) }
func (h *host) Detached(l *proto.Lane) { (*Engine)(h).detach(h.byDescriptor[l.ID]) }
func (h *host) CreditLow()             { (*Engine)(h).collectDropped() }

func (h *host) OutputWaits() {
	if h.hurry(); h.watching {
		h.events.Interrupt() // the links were armed without this work in mind
	}
}

func (h *host) Draining(rank int) {
	time.AfterFunc(DrainGrace, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if !h.closing {
			h.overdue, h.pollDebt = append(h.overdue, rank), pollEvery
			(*Engine)(h).summon()
		}
	})
}

func (h *host) Later(wait, then func()) {
	h.abandoning.Go(func() {
		wait()
		h.mu.Lock()
		defer h.mu.Unlock()
		then()
	})
}
