// Package collective builds the collective calls from point-to-point ones, on plain bytes.
//
// A call's messages carry as their tag a hash of every call that the communicator has made. They are
// received with AnyTag and then checked, so a result is made only of parts of that very call.
package collective

import (
	"errors"
	"fmt"

	"github.com/mpiwire/mpiwire/internal/progress"
	"github.com/mpiwire/mpiwire/internal/proto"
)

var errOverlap = fmt.Errorf("%w: two collectives overlap on one communicator; give each goroutine its own with Dup", proto.ErrInvalid)

// Comm runs the collectives of one communicator.
type Comm struct {
	ep         progress.Comm
	rank, size int
	shares     func(a, b int) bool

	// The rest belongs to the call under way.
	what        *proto.Term
	tag         int
	hosts, runs *layout // made on first use
	rounds      [][]hop // likewise
	scratch     [2][]byte
	receives    []receive
	sends       []progress.Request
	records     []record // by rank
	uncut       []int
}

type receive struct {
	request     progress.Request
	source, len int
}

// New returns the collectives of a group. shares says whether two ranks of the job share memory.
func New(g progress.Comm, shares func(a, b int) bool) *Comm {
	return &Comm{
		ep: g.Collectives(), rank: g.Rank(), size: g.Size(),
		records: make([]record, g.Size()),
		shares:  func(a, b int) bool { return shares(g.JobRank(a), g.JobRank(b)) },
	}
}

// Named returns the term for a call or an operator.
func Named(name string) *proto.Term { return proto.NewTerm(name, name) }

var (
	barrier, bcast, reduce, allreduce    = Named("Barrier"), Named("Bcast"), Named("Reduce"), Named("Allreduce")
	gather, scatter, allgather, alltoall = Named("Gather"), Named("Scatter"), Named("Allgather"), Named("Alltoall")
	split, bcastValue                    = Named("Split or Dup"), Named("BcastValue")
)

// none is the Root or Bytes of a call that has no such thing to agree on.
const none = -1

// begin starts a call. Unless it fails, end must follow.
func (c *Comm) begin(call proto.Call) error {
	tag, ok := c.ep.Begin(&call)
	if !ok {
		return c.Abandon(errOverlap)
	}
	c.what, c.tag = call.What, tag
	if c.size == 1 { // with more, the first message would fail
		if err := c.ep.Err(); err != nil {
			return c.end(err)
		}
	}
	return nil
}

// beginRooted is begin for a call that has a root.
func (c *Comm) beginRooted(call proto.Call) error {
	err := c.begin(call)
	if err == nil && (call.Root < 0 || call.Root >= c.size) {
		return c.end(c.invalid("root %d is not one of the communicator's ranks, 0 to %d", call.Root, c.size-1))
	}
	return err
}

func (c *Comm) end(err error) error {
	if err != nil {
		err = c.Abandon(err)
	}
	c.ep.End()
	return err
}

// Abandon ends the communicator's collectives on every rank, so that none waits for this one.
// It returns err.
func (c *Comm) Abandon(err error) error {
	c.ep.GiveUp(err)
	return err
}

func (c *Comm) invalid(format string, args ...any) error {
	return fmt.Errorf("rank %d: %w: %s: %s", c.rank, proto.ErrInvalid, c.what.Name, fmt.Sprintf(format, args...))
}

// space returns a buffer that lasts until the next call with the same slot.
func (c *Comm) space(slot, size int) []byte {
	if cap(c.scratch[slot]) < size {
		c.scratch[slot] = make([]byte, size)
	}
	return c.scratch[slot][:size]
}

// anyLength is the expected length of a message that may be shorter than its buffer.
const anyLength = -1

func (c *Comm) check(st proto.Status, err error, source, length int) error {
	if err == nil && st.Tag == c.tag && (st.Len == length || length == anyLength) {
		return nil
	}
	if err != nil && !errors.Is(err, proto.ErrTruncated) {
		return err
	}
	return c.ep.Disagree(source)
}

func (c *Comm) send(buf []byte, dst int) error { return c.ep.Send(buf, dst, c.tag, proto.Standard) }

func (c *Comm) recv(buf []byte, src int) error {
	st, err := c.ep.Recv(buf, src, proto.AnyTag)
	return c.check(st, err, src, len(buf))
}

// recvUpTo returns the part of buf that the message filled.
func (c *Comm) recvUpTo(buf []byte, src int) ([]byte, error) {
	st, err := c.ep.Recv(buf, src, proto.AnyTag)
	return buf[:st.Len], c.check(st, err, src, anyLength)
}

func (c *Comm) swap(out, in []byte, other int) error {
	st, err := c.ep.Sendrecv(out, other, c.tag, in, other, proto.AnyTag)
	return c.check(st, err, other, len(in))
}

// startSend and startRecv last until wait.
func (c *Comm) startSend(buf []byte, dst int) {
	if request, pending := c.ep.StartSend(buf, dst, c.tag); pending {
		c.sends = append(c.sends, request)
	}
}

func (c *Comm) startRecv(buf []byte, src int) {
	c.receives = append(c.receives, receive{c.ep.Irecv(buf, src, proto.AnyTag), src, len(buf)})
}

// wait completes all that was started, and returns first or else the first new error.
// After an error it gives up at once, since that is what releases the rest.
func (c *Comm) wait(first error) error {
	if first != nil {
		first = c.Abandon(first)
	}
	for _, r := range c.receives {
		st, err := r.request.Wait()
		if err = c.check(st, err, r.source, r.len); err != nil && first == nil {
			first = c.Abandon(err)
		}
	}
	for _, request := range c.sends {
		if _, err := request.Wait(); err != nil && first == nil {
			first = c.Abandon(err)
		}
	}
	c.receives, c.sends = c.receives[:0], c.sends[:0]
	return first
}
