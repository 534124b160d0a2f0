package proto

import (
	"fmt"
	"math"

	"github.com/mpiwire/mpiwire/internal/match"
	"github.com/mpiwire/mpiwire/internal/wire"
)

// Ranks and tags with a meaning of their own. None is -1, so that rank-1 on rank 0 is an error.
const (
	AnySource = math.MinInt32 + iota
	AnyTag
	ProcNull
)

// Group is a set of ranks with a context of its own: messages never cross contexts.
// Its methods take and give ranks within the group.
type Group struct {
	worker      *Worker
	context     uint64
	size, rank  int
	peers       []*peer
	places      map[int32]int32 // of the members, by their ranks in the job; nil if those are the same
	comm        *communicator
	collectives *Group // nil in that group itself
	alwaysSync  bool

	ended        error // why it takes no more calls
	failuresSeen int   // the prefix of worker.failed that AnySource has been told of
	troublesSeen int   // worker.troubles when the group was last found to take calls, or -1
}

// Subgroup returns the group of the given ranks of g, which include the caller.
// All members give the same even context, and it is new to each. See BeginSplit.
func (g *Group) Subgroup(context uint64, ranks []int) *Group {
	sub := Group{
		context: context, size: len(ranks),
		peers: make([]*peer, len(ranks)), places: make(map[int32]int32, len(ranks)),
	}
	for place, rank := range ranks {
		sub.peers[place], sub.places[g.peers[rank].rank] = g.peers[rank], int32(place)
		if rank == g.rank {
			sub.rank = place
		}
	}
	return g.worker.register(sub)
}

// Collectives returns the group of the same ranks that carries their collectives.
// Any member's failure ends it.
func (g *Group) Collectives() *Group { return g.collectives }

// Rank is the caller's place in the group.
func (g *Group) Rank() int { return g.rank }

// Size is the number of ranks in the group.
func (g *Group) Size() int { return g.size }

// JobRank translates a rank of the group to its rank in the job.
func (g *Group) JobRank(rank int) int { return int(g.peers[rank].rank) }

// place translates a rank of the job to the group, or to -1.
func (g *Group) place(jobRank int32) int {
	if g.places == nil {
		return int(jobRank)
	}
	if place, ok := g.places[jobRank]; ok {
		return int(place)
	}
	return -1
}

func (g *Group) label(tag int) uint64 { return g.context<<match.TagBits | uint64(tag) }

// refusal says why the group takes no calls, or is nil.
func (g *Group) refusal() error {
	w := g.worker
	if g.isOpen() {
		return nil
	}
	if w.leaving != nil {
		return w.leaving
	}
	if g.carriesCollectives() && g.ended == nil {
		g.checkCollectives()
	}
	if g.ended == nil {
		g.troublesSeen = w.troubles
	}
	return g.ended
}

// isOpen reports whether the group is known to take calls.
func (g *Group) isOpen() bool { return g.troublesSeen == g.worker.troubles }

// Contexts come in pairs: a communicator's own, then its collectives'.
func (g *Group) carriesCollectives() bool { return g.context%2 == 1 }

func (g *Group) invalidRank(role string, rank int) error {
	return fmt.Errorf("rank %d: %w: %s %d is not one of the communicator's ranks, 0 to %d",
		g.rank, ErrInvalid, role, rank, g.size-1)
}

func (g *Group) invalidTag(tag int) error {
	return fmt.Errorf("rank %d: %w: tag %d is not between 0 and %d", g.rank, ErrInvalid, tag, match.MaxTag)
}

// blame turns a cause into the error that a caller in this group sees.
func (g *Group) blame(p *peer, cause error) error {
	// A goodbye can outrun the notice of the death that made its sender leave a collective.
	if p.knownDead != nil && g.carriesCollectives() && g.place(p.knownDead.rank) >= 0 {
		p, cause = p.knownDead, errDied
		p.dead = p.dead || p != g.worker.self
	}
	return &wire.PeerError{Rank: g.place(p.rank), Err: cause}
}
