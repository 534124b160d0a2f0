package proto

import (
	"bytes"
	"flag"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/mpiwire/mpiwire/internal/transport"
	"github.com/mpiwire/mpiwire/internal/transport/fake"
)

// The simulation drives a few workers over fake links, in an order that depends only on a seed.
// After each step, it compares every request with the model (compare_test.go).

var (
	schedules = flag.Int("schedules", 10_000, "how many the simulation tries")
	replay    = flag.Int("seed", -1, "the one schedule to try")
)

const (
	maxRanks = 4
	comms    = 3 // the world, a copy of it, and the world's collectives
	maxSize  = 90
	guard    = 0xee
)

type simulation struct {
	*rand.Rand
	ranks  []*simulatedRank
	ends   []*end
	later  []func()
	calls  []*call // not collected
	spent  []*call
	breaks bool
	broken [maxRanks][maxRanks]bool
}

// end is one rank's end of a link. It has a lane once it is attached.
type end struct {
	*fake.Link
	rank, peer int
	path       Path
	lane       *Lane
	refused    bool
}

type simulatedRank struct {
	*Worker
	sim    *simulation
	groups [comms]*Group
	model  modelRank
	cut    [maxRanks]bool // that source's link has ended within an unexpected message
}

func (r *simulatedRank) Dial(int)     {}
func (r *simulatedRank) OutputWaits() {}
func (r *simulatedRank) CreditLow()   {}

func (r *simulatedRank) Detached(l *Lane) {
	r.cut[l.peer.rank] = r.cut[l.peer.rank] || l.in.message != nil
}

func (r *simulatedRank) Later(wait, then func()) {
	r.sim.later = append(r.sim.later, func() { wait(); then() })
}

func (r *simulatedRank) Draining(rank int) {
	r.sim.later = append(r.sim.later, func() { r.Expire(rank, func(l *Lane) bool { return r.Poll(l, false) }) })
}

func newSimulation(seed int) *simulation {
	s := &simulation{Rand: rand.New(rand.NewPCG(uint64(seed), 0))}
	size, singleCopy := 2+s.IntN(maxRanks-1), s.IntN(3) == 0
	s.breaks = s.IntN(3) == 0
	tuning := Tuning{Credit: 256 << s.IntN(6), Fragment: 5 + s.IntN(40), RailFragment: 9, SingleCopyFrom: 30, LonePull: 50, SharedPull: 20}
	for rank := range size {
		routes := slices.Repeat([]Route{{EagerLimit: s.IntN(maxSize), GatherAfter: s.IntN(3), HasMemory: singleCopy}}, size)
		r := &simulatedRank{sim: s}
		r.Worker = New(Config{Rank: rank, Routes: routes, Tuning: tuning}, r)
		r.groups = [comms]*Group{r.World(), r.World().Subgroup(2, []int{0, 1, 2, 3}[:size]), r.World().Collectives()}
		s.ranks = append(s.ranks, r)
		for peer := range rank {
			config := fake.Config{Room: 4 << s.IntN(7), Piece: 4 << s.IntN(6), Staged: s.IntN(2) == 0}
			if singleCopy {
				config.Resolve = s.resolve
			}
			for _, path := range []Path{Direct, Rail}[:1+s.IntN(4)/3] {
				a, b := fake.Pair(config)
				s.ends = append(s.ends, &end{Link: a, rank: rank, peer: peer, path: path}, &end{Link: b, rank: peer, peer: rank, path: path})
			}
		}
	}
	return s
}

// resolve finds a send's buffer, but now and then fails, as the kernel may.
func (s *simulation) resolve(address uint64, length int) []byte {
	for _, c := range s.calls {
		if offset := address - transport.Address(c.memory); offset < uint64(len(c.memory)) && s.IntN(30) > 0 {
			return c.memory[offset:][:length]
		}
	}
	return nil
}

func pick[T any](s *simulation, items []T) T { return items[s.IntN(len(items))] }

func guarded(size int) []byte { return bytes.Repeat([]byte{guard}, size+1) }

func (c *call) buffer() []byte { return c.memory[:len(c.memory)-1] }

func (s *simulation) newCall(op Op) *call {
	c := &call{op: op, rank: s.IntN(len(s.ranks)), peer: s.IntN(len(s.ranks)), tag: s.IntN(2), comm: max(s.IntN(comms+2)-2, 0)}
	if s.breaks {
		c.comm %= 2 // a failure ends the collectives altogether
	}
	c.memory = guarded(pick(s, []int{0, 8, s.IntN(maxSize), maxSize}))
	return c
}

func (s *simulation) send() {
	c, mode := s.newCall(OpSend), pick(s, []Mode{Standard, Synchronous, Gatherable, Gatherable})
	for i := range c.buffer() {
		c.memory[i] = byte(s.Uint32())
	}
	c.message = &modelMessage{source: c.rank, comm: c.comm, tag: c.tag, data: bytes.Clone(c.buffer()), synchronous: mode == Synchronous}
	r, to := s.ranks[c.rank], &s.ranks[c.peer].model
	if c.failed = r.model.failed[c.peer]; !c.failed {
		to.inFlight[c.rank] = append(to.inFlight[c.rank], c.message)
	}
	if c.request = r.groups[c.comm].Send(c.buffer(), c.peer, c.tag, mode); c.request == nil {
		c.request = r.SentRequest()
	}
	s.calls = append(s.calls, c)
}

func (s *simulation) receive() {
	c := s.newCall(pick(s, []Op{OpReceive, OpReceive, OpReceive, OpReceive, OpProbe, OpMprobe}))
	c.peer, c.tag = pick(s, []int{c.peer, AnySource}), pick(s, []int{c.tag, AnyTag})
	if c.op == OpMprobe || c.op == OpProbe && c.peer == AnySource || !s.tryBlocking(c) {
		s.post(c)
	}
}

// tryBlocking reports whether a receive or probe has been served straight from a lane.
func (s *simulation) tryBlocking(c *call) bool {
	e := pick(s, s.ends)
	if e.rank != c.rank || e.path == Rail || e.lane == nil || e.lane.closed {
		return false
	}
	r, g := s.ranks[c.rank], s.ranks[c.rank].groups[c.comm]
	if e.Arrive(maxSize); !g.Expect(c.peer, c.tag) {
		return false
	}
	if c.op == OpProbe {
		st, ok := g.TryProbe(e.lane)
		if ok {
			m := r.model.inFlight[e.peer][0]
			taken := slices.ContainsFunc(r.model.posted, func(other *call) bool { return other.op != OpProbe && other.fits(m) })
			if c.message = m; taken || !c.fits(m) || slices.ContainsFunc(r.model.unexpected, c.fits) || !s.isRight(c, st, nil) {
				differs("%+v, with %+v, gave %v", c, m, st)
			}
		}
		return ok
	}
	st, ok := g.TryReceive(e.lane, c.buffer())
	if !ok {
		s.compare()
		return false
	}
	r.model.post(c)
	if s.compare(); c.message == nil || !s.isRight(c, st, nil) {
		differs("%+v, with %+v, gave %v", c, c.message, st)
	}
	return true
}

func (s *simulation) post(c *call) {
	r := s.ranks[c.rank]
	r.model.post(c)
	c.request, s.calls = r.groups[c.comm].Post(c.op, c.buffer(), c.peer, c.tag), append(s.calls, c)
}

func (s *simulation) cancel(c *call) {
	s.ranks[c.rank].model.cancel(c)
	s.ranks[c.rank].Cancel(c.request, ErrCanceled)
}

// serve attaches an end, or else lets bytes arrive at it and polls it.
func (s *simulation) serve(e *end, bytes int, lazy bool) bool {
	r := s.ranks[e.rank]
	switch {
	case e.refused || e.lane != nil && e.lane.closed:
		return false
	case e.lane != nil:
		arrived := e.Arrive(bytes)
		return r.Poll(e.lane, lazy) || arrived
	case r.Wants(e.peer, e.path):
		e.lane = r.Attach(e.peer, e.Link, e.path, 0)
	default:
		e.refused = true
		e.Close()
	}
	return true
}

func (s *simulation) breakPair(a, b int) {
	s.broken[a][b], s.broken[b][a] = true, true
	for _, e := range s.ends {
		if e.rank == a && e.peer == b {
			e.Break()
		}
	}
	if s.IntN(2) == 0 {
		s.ranks[a].Drain(b, Dead, errDied)
	}
}

func (s *simulation) runLater() bool {
	if len(s.later) == 0 {
		return false
	}
	next := s.later[0]
	s.later = s.later[1:]
	next()
	return true
}

func (s *simulation) step() {
	switch n := s.IntN(100); {
	case n < 20:
		s.send()
	case n < 40:
		s.receive()
	case n < 43 && len(s.calls) > 0:
		s.cancel(pick(s, s.calls))
	case n < 48:
		pick(s, s.ranks).Flush()
	case n < 60:
		pick(s, s.ranks).Push()
	case n == 60 && s.breaks:
		e := pick(s, s.ends)
		s.breakPair(e.rank, e.peer)
	case n < 64:
		s.runLater()
	default:
		s.serve(pick(s, s.ends), 1<<s.IntN(9), s.IntN(2) == 0)
	}
	s.compare()
}

// settle runs everything but the program, until nothing moves.
func (s *simulation) settle() {
	for quiet := 0; quiet < 2; quiet++ {
		moved := s.runLater()
		for _, r := range s.ranks {
			r.Flush()
			moved = r.Push() || moved
		}
		s.compare()
		for _, e := range s.ends {
			if s.serve(e, 1<<20, true) {
				moved = true
				s.compare()
			}
		}
		if moved || len(s.later) > 0 {
			quiet = -1
		}
	}
}

func TestSimulation(t *testing.T) {
	seed := 0
	defer func() {
		if cause := recover(); cause != nil {
			t.Fatalf("%v\nreplay it with -seed %d", cause, seed)
		}
	}()
	for try := range *schedules {
		if seed = try; *replay >= 0 {
			seed = *replay
		}
		s := newSimulation(seed)
		for range 20 + s.IntN(200) {
			s.step()
		}
		if s.finish(); *replay >= 0 {
			return
		}
	}
}
