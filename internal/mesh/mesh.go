// Package mesh makes the connections between ranks: it listens, picks among a peer's addresses,
// settles which connection survives when both dial, and relays for ranks with no direct path.
// All of it is blocking Go. A finished link goes to the engine.
package mesh

import (
	"context"
	"errors"
	"net"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/mpiwire/mpiwire/bootstrap"
	"github.com/mpiwire/mpiwire/internal/handshake"
	"github.com/mpiwire/mpiwire/internal/progress"
	"github.com/mpiwire/mpiwire/internal/proto"
	"github.com/mpiwire/mpiwire/sock"
)

// Mesh is one rank's connections. Call Listen, then Start, then the rest.
type Mesh struct {
	job       *bootstrap.Job
	ifaces    []sock.Interface // all of this host's, if the job may reach beyond it
	chosen    []sock.Interface // by MPICH_COMNIC
	listeners []net.Listener

	world  *bootstrap.World
	engine *progress.Engine
	adopt  func(rank int, conn net.Conn)
	server *handshake.Server
	links  progress.LinkMaker

	ctx       context.Context // ends at Close
	cancel    context.CancelFunc
	running   sync.WaitGroup
	warnLimit sync.Once
	dialing   chan struct{} // has a value for each slot in use
	proposing sync.Mutex    // one segment at a time takes a descriptor

	mu      sync.Mutex
	peers   map[int]*peer
	settled sync.Cond // on mu
}

type peer struct {
	ctx      context.Context // ends when it dies
	cancel   context.CancelFunc
	linked   bool
	settling int // connections in settle
	route    Route
}

// Route says how a link runs.
type Route struct {
	Address    string // the other end's; empty if there is no link yet
	Via        int    // the rank that relays, or Direct
	Interfaces int
}

// Direct is the Via of a link that nobody relays.
const Direct = -1

// New returns a mesh that does nothing yet.
func New(job *bootstrap.Job) *Mesh {
	m := &Mesh{job: job, peers: map[int]*peer{}, dialing: make(chan struct{}, dialSlots)}
	m.settled.L = &m.mu
	m.ctx, m.cancel = context.WithCancel(context.Background())
	return m
}

// Start accepts connections. Links go to the engine, and control connections to adopt.
func (m *Mesh) Start(world *bootstrap.World, e *progress.Engine, adopt func(rank int, conn net.Conn)) {
	m.world, m.engine, m.adopt = world, e, adopt
	m.links.LocalRanks = world.Directory.LocalRanks(m.job.Rank)
	m.server = &handshake.Server{
		Key: world.Key, Rank: m.job.Rank, Size: m.job.Size, Refused: m.refused,
		Proven: func(conn net.Conn, hello handshake.Hello, _ handshake.Key) { m.accepted(conn, hello, Direct) },
	}
	for _, listener := range m.listeners {
		m.server.Serve(listener)
	}
}

func (m *Mesh) shares(rank int) bool { return m.world.Directory.Shares(m.job.Rank, rank) }

func (m *Mesh) sameHost(rank int) bool {
	return m.world.Directory[rank].Host == m.world.Directory[m.job.Rank].Host
}

func (m *Mesh) isPeer(rank int32) bool {
	return rank >= 0 && int(rank) < m.job.Size && int(rank) != m.job.Rank
}

// peer is called with mu held.
func (m *Mesh) peer(rank int) *peer {
	p := m.peers[rank]
	if p == nil {
		p = &peer{route: Route{Via: Direct}}
		p.ctx, p.cancel = context.WithCancel(m.ctx)
		m.peers[rank] = p
	}
	return p
}

// lifetime ends when the rank dies or the mesh closes.
func (m *Mesh) lifetime(rank int) context.Context {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.peer(rank).ctx
}

// Route describes the link to a rank.
func (m *Mesh) Route(rank int) Route {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.peer(rank).route
}

func (m *Mesh) refused(err error) {
	m.job.Log.Debug("dropped a connection", "cause", err)
	if errors.Is(err, unix.EMFILE) {
		m.warnLimit.Do(func() { m.job.Warn("cannot accept a link: " + sock.NameLimit(err).Error()) })
	}
}

// accepted serves a proven connection, and closes it unless it hands it on.
func (m *Mesh) accepted(conn net.Conn, hello handshake.Hello, via int) {
	if !m.isPeer(hello.From) || sock.CheckUser(conn) != nil {
		_ = conn.Close()
		return
	}
	rank := int(hello.From)
	sock.KeepAlive(conn, m.job.Liveness)
	stop := context.AfterFunc(m.ctx, func() { _ = conn.Close() })
	defer stop()
	switch purpose := hello.Purpose; {
	case hear(conn) != picked:
	case purpose == handshake.Control:
		m.adopt(rank, conn)
		return
	case purpose == handshake.Routed && via == Direct:
		if inner, _, err := handshake.Accept(conn, m.world.Key, m.job.Rank); err == nil {
			m.accepted(conn, inner, rank)
			return
		}
	case purpose == handshake.Link:
		if err := m.settle(conn, rank, via); err != nil && !errors.Is(err, errRedial) {
			m.engine.Drain(rank, proto.MayBeAlive, err)
		} else if err != nil && m.job.Rank < rank {
			m.Connect(rank) // we may have dropped others in favour of this one
		}
	case purpose == handshake.Rail:
		m.attachRail(conn, rank)
	case purpose == handshake.Watch:
		m.watch(conn, rank)
	case purpose == handshake.Route:
		m.relay(conn, hello.Arg)
	}
	_ = conn.Close()
}

// closeWith closes conn when ctx ends or the returned function is called.
func closeWith(ctx context.Context, conn net.Conn) func() {
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	return func() {
		stop()
		_ = conn.Close()
	}
}

// Died stops the dialing of a rank, tells the engine, and breaks the links that it relayed.
func (m *Mesh) Died(rank int, cause error) {
	m.mu.Lock()
	m.peer(rank).cancel()
	var stranded []int
	for other, p := range m.peers {
		if p.route.Via == rank {
			stranded = append(stranded, other)
		}
	}
	m.mu.Unlock()
	m.awaitSettled(rank) // a link that is being settled may hold its last messages
	m.engine.Drain(rank, proto.Dead, cause)
	for _, other := range stranded {
		m.engine.Drain(other, proto.MayBeAlive, relayDied(rank))
	}
}

// spawn runs work in the background, unless the mesh has closed.
func (m *Mesh) spawn(work func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ctx.Err() == nil {
		m.running.Go(work)
	}
}

// Close ends every connection that the mesh still holds.
func (m *Mesh) Close() {
	m.mu.Lock()
	m.cancel()
	m.mu.Unlock()
	for _, listener := range m.listeners {
		_ = listener.Close()
	}
	if m.server != nil {
		m.server.Close()
	}
	m.running.Wait()
}
