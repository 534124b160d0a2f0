package progress

import (
	"math"

	"github.com/mpiwire/mpiwire/internal/cpu"
	"github.com/mpiwire/mpiwire/internal/proto"
	"github.com/mpiwire/mpiwire/internal/wire"
	"github.com/mpiwire/mpiwire/shmq"
)

const (
	// eagerBudget is the most that a rank holds in unexpected messages, over all senders.
	eagerBudget = 128 << 20
	// Up to eagerLimit a message goes without waiting for its receive. Past it, the round trip
	// of a rendezvous is small beside the copy that an unexpected message would cost.
	eagerLimit = 256 << 10

	// The sizes from which a single copy beats the ring's two. Those overlap only while both ranks run.
	singleCopyMin, crowdedCopyMin = eagerLimit + 1, 128 << 10
	// roomyRing is the size from which a ring holds enough for a rank's whole time slice.
	roomyRing = 512 << 10

	// A system call costs so much that a socket gathers from the second Isend. A ring waits for
	// a longer burst than the few messages that a halo has for one neighbour.
	socketGatherAfter, ringGatherAfter = 1, 4
)

func (c *Config) forProtocol() proto.Config {
	config := proto.Config{Rank: c.Rank, Sync: c.Sync, Routes: make([]proto.Route, len(c.Shared)), Tuning: proto.Tuning{
		Credit: eagerBudget / len(c.Shared), Fragment: wire.MaxPayload, RailFragment: 64 << 10,
		SingleCopyFrom: c.singleCopyFrom(), NoSingleCopy: c.NoSingleCopy, LonePull: 16 << 20, SharedPull: 2 << 20,
	}}
	for rank, shared := range c.Shared {
		config.Routes[rank] = proto.Route{EagerLimit: eagerLimit, GatherAfter: socketGatherAfter}
		if shared {
			config.Routes[rank] = proto.Route{EagerLimit: min(eagerLimit, config.SingleCopyFrom-1), GatherAfter: ringGatherAfter, HasMemory: true}
		}
	}
	return config
}

func (c *Config) singleCopyFrom() int {
	// On AMD's processors the kernel's one copy takes longer than our two, unless small rings
	// make crowded ranks switch often.
	ringWins := cpu.HasChiplets() && (!c.Crowded || shmq.BulkSizeFor(c.LocalRanks) >= roomyRing)
	switch {
	case c.NoSingleCopy || ringWins && !c.PreferSingleCopy:
		return math.MaxInt
	case c.Crowded:
		return crowdedCopyMin
	}
	return singleCopyMin
}
