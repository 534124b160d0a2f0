// Package device is MPI for Go programs: point-to-point messages and collectives between the
// ranks of a job, through shared memory on one host and TCP between hosts.
//
// A program calls [Main], and is started by mpiwire run, by a cluster's launcher, or by hand with
// the MPICH_* variables. With no job in its environment, it is a job of one rank.
//
// Point-to-point calls may come from many goroutines at once. No call returns, even with an
// error, while the library or a peer may still touch its buffer.
package device

import (
	"context"
	"math"

	"github.com/mpiwire/mpiwire/internal/collective"
	"github.com/mpiwire/mpiwire/internal/node"
	"github.com/mpiwire/mpiwire/internal/progress"
	"github.com/mpiwire/mpiwire/internal/proto"
	"github.com/mpiwire/mpiwire/internal/wire"
)

// Ranks and tags with a meaning of their own. None is -1, so that rank-1 on rank 0 is an error.
// Ordinary tags run from 0 to 2^31-1.
const (
	AnySource = math.MinInt32 + iota // a receive or probe takes a message from any rank
	AnyTag                           // a receive or probe takes a message with any tag
	ProcNull                         // a call with this peer completes at once, and moves nothing
)

// These fail to compile unless the numbers are the protocol's.
const _, _ = uint(AnySource-proto.AnySource) + uint(proto.AnySource-AnySource), uint(ProcNull-proto.ProcNull) + uint(proto.ProcNull-ProcNull)

// Errors to test for with errors.Is.
var (
	// ErrInvalid is a bad rank, tag or other argument, or a collective that the ranks disagree on.
	ErrInvalid = proto.ErrInvalid
	// ErrTruncated is a message longer than its buffer. It has been consumed, and the buffer is full.
	ErrTruncated = proto.ErrTruncated
	// ErrCanceled is a receive that [Request.Cancel] ended.
	ErrCanceled = proto.ErrCanceled
	// ErrSpent is a [Request] or [Message] whose result has been collected already.
	ErrSpent = progress.ErrSpent
	// ErrFinalized is a call after this rank's Finalize or, in a [PeerError], after the peer's.
	ErrFinalized = proto.ErrFinalized
)

// PeerError is the error, as a pointer, of a call that depends on a rank that has died, has
// finalized or cannot be reached. Its fields are Rank int, in the calling communicator, and Err
// error, to which it unwraps.
type PeerError = wire.PeerError

// Comm is a communicator: a set of ranks whose messages are apart from all others.
type Comm struct {
	ep          progress.Comm
	collectives *collective.Comm
	node        *node.Node
}

func init() {
	node.NewWorld = func(n *node.Node) node.World { return newComm(n, n.Engine.World()) }
}

func newComm(n *node.Node, g progress.Comm) *Comm {
	return &Comm{ep: g, collectives: collective.New(g, n.Directory.Shares), node: n}
}

// Rank returns the caller's rank, from 0 to Size-1.
func (c *Comm) Rank() int { return c.ep.Rank() }

// Size returns the number of ranks.
func (c *Comm) Size() int { return c.ep.Size() }

// Lost returns the ranks known to be dead, in order.
func (c *Comm) Lost() []int { return c.ep.Lost() }

// WithContext returns the same communicator, whose unmatched receives and probes end when ctx
// does, with an error that names the source and tag and wraps ctx's. Sends and collectives go on.
func (c *Comm) WithContext(ctx context.Context) *Comm {
	bound := *c
	bound.ep.Context = ctx
	return &bound
}

// Finalize leaves the job. Every rank calls it, and it returns when all the living have.
// It prints a line for messages that nobody received and requests that nobody waited for.
// A rank's death is an error here unless a call has already reported it, and so is another rank's
// collective call that this one has not matched.
func (c *Comm) Finalize() error { return c.node.Finalize() }

// Abort ends every rank of the job with an exit code. It does not return.
func (c *Comm) Abort(code int) { c.node.Abort(code) }
