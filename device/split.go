package device

import (
	"cmp"
	"errors"
	"slices"

	"github.com/mpiwire/mpiwire/internal/match"
)

// Split is a collective that gives each rank the communicator of those that passed its color,
// ordered by key and then by rank. A negative color gives nil.
func (c *Comm) Split(color, key int) (*Comm, error) {
	type wish struct {
		color, key int
		context    uint64
	}
	// A context is a rank's count of its own splits, and that rank, so no two are ever equal.
	// Each takes two numbers: the odd one is for its collectives.
	job, split := c.node.Job, c.node.Engine.BeginSplit()
	defer c.node.Engine.EndSplit(split)
	context := 2 * (uint64(split)*uint64(job.Size) + uint64(job.Rank))
	if context >= 1<<(64-match.TagBits) {
		return nil, c.collectives.Abandon(errors.New("the job has used up its 2^32 communicators"))
	}
	var wishes []wish
	err := c.collectives.ShareWishes(view([]wish{{color, key, context}}), func(n int) []byte { return extend(&wishes, n) })
	if err != nil || color < 0 {
		return nil, err
	}
	var members []int
	for rank, w := range wishes {
		if w.color == color {
			members = append(members, rank)
		}
	}
	slices.SortStableFunc(members, func(a, b int) int { return cmp.Compare(wishes[a].key, wishes[b].key) })
	return newComm(c.node, c.ep.Subgroup(wishes[members[0]].context, members)), nil
}

// SplitHost is a collective that gives each rank the communicator of those it shares memory with.
func (c *Comm) SplitHost() (*Comm, error) { return c.Split(c.collectives.Leader(), 0) }

// Dup is a collective that returns a communicator of the same ranks, whose messages and
// collectives are apart from c's.
func (c *Comm) Dup() (*Comm, error) { return c.Split(0, 0) }

// Free ends the caller's use of a communicator: later calls on it fail, and requests under way go
// on. It involves no other rank. Messages that have no receive are dropped, now and when they come,
// and a sender that waits for one gets [ErrInvalid]. A communicator that is simply dropped is freed
// when the garbage collector finds it.
func (c *Comm) Free() { c.ep.Free() }
