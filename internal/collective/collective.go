// Package collective builds the collective calls from point-to-point ones, on plain bytes.
//
// Every call opens with an exchange whose pattern does not depend on any length. Its messages are
// received with AnyTag and then checked: the tag is the call's signature, and the length is either
// the data's or, for large data, is sent in its place. So ranks that disagree find out.
package collective

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/mpiwire/mpiwire/internal/cpu"
	"github.com/mpiwire/mpiwire/internal/engine"
)

var errOverlap = fmt.Errorf("%w: two collectives overlap on one communicator; give each goroutine its own with Dup", engine.ErrInvalid)

// Comm runs the collectives of one communicator.
type Comm struct {
	ep         engine.Endpoint
	rank, size int
	shares     func(a, b int) bool
	giveUp     func(*engine.Group, error)

	busy uint32 // guards the rest

	tag, root, length int     // of the call under way; length only where all ranks must give the same
	hosts, runs       *layout // made on first use
	rounds            [][]hop // likewise
	scratch           [2][]byte
	word              [8]byte
	receives          []receive
	sends             []engine.Request
	records           []record // by rank
	uncut             []int
}

type receive struct {
	request     engine.Request
	source, len int
}

// New returns the collectives of a group. shares says whether two ranks of the job share memory,
// and giveUp ends the group's context on every rank.
func New(g *engine.Group, shares func(a, b int) bool, giveUp func(*engine.Group, error)) *Comm {
	return &Comm{
		ep: engine.Endpoint{Group: g.Collectives(kindNames[:])}, rank: g.Rank(), size: g.Size(), giveUp: giveUp,
		records: make([]record, g.Size()),
		shares:  func(a, b int) bool { return shares(g.JobRank(a), g.JobRank(b)) },
	}
}

// Free makes further calls fail.
func (c *Comm) Free() { c.ep.Free() }

// A signature is kind<<27 | large<<26 | a hash of the root and the caller's own detail.
type kind int

const (
	barrier kind = iota + 1
	bcast
	reduce
	allreduce
	gather
	scatter
	allgather
	alltoall

	kindShift = 27
	largeBit  = 1 << 26
)

var kindNames = [16]string{"", "Barrier", "Bcast", "Reduce", "Allreduce", "Gather", "Scatter", "Allgather", "Alltoall"}

func (k kind) hasRoot() bool { return k == bcast || k == reduce || k == gather || k == scatter }

// begin starts a call. Unless it fails, end must follow.
func (c *Comm) begin(k kind, root int, detail uint32) error {
	if !atomic.CompareAndSwapUint32(&c.busy, 0, 1) {
		return c.Abandon(errOverlap)
	}
	if c.root = root; k.hasRoot() {
		c.ep.Begin(int(k), root, detail)
	} else {
		c.ep.Begin(int(k), -1, detail)
	}
	c.tag = int(k)<<kindShift | int((uint32(root)+detail*0x9e3779b1)%largeBit)
	if root < 0 || root >= c.size {
		return c.end(c.invalid("root %d is not one of the communicator's ranks, 0 to %d", root, c.size-1))
	}
	if c.size == 1 { // with more, the first message would fail
		if err := c.ep.Err(); err != nil {
			return c.end(err)
		}
	}
	return nil
}

func (c *Comm) end(err error) error {
	if err != nil {
		err = c.Abandon(err)
	}
	cpu.Publish(&c.busy, 0)
	return err
}

// Abandon ends the communicator's collectives on every rank, so that none waits for this one.
// It returns err.
func (c *Comm) Abandon(err error) error {
	c.giveUp(c.ep.Group, err)
	return err
}

func (c *Comm) invalid(format string, args ...any) error {
	return fmt.Errorf("rank %d: %w: %s: %s", c.rank, engine.ErrInvalid, kindNames[c.tag>>kindShift], fmt.Sprintf(format, args...))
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

func (c *Comm) check(st engine.Status, err error, source, length int) error {
	if err == nil && st.Tag == c.tag && (st.Len == length || length == anyLength) {
		return nil
	}
	return c.explain(st, err, source)
}

func (c *Comm) explain(st engine.Status, err error, source int) error {
	truncated := err != nil && errors.Is(err, engine.ErrTruncated)
	theirs := kind(st.Tag >> kindShift)
	theirRoot := (st.Tag - c.tag + c.root) & (largeBit - 1) // if all else is equal
	switch {
	case err != nil && !truncated:
		return err
	case int(theirs) != c.tag>>kindShift && theirs.hasRoot():
		return c.invalid("rank %d has called %s instead, or has given an earlier one another root", source, kindNames[theirs])
	case int(theirs) != c.tag>>kindShift:
		return c.invalid("rank %d has called %s instead", source, kindNames[theirs])
	case theirRoot == c.root:
		return c.lengthsDiffer(fmt.Sprint("rank ", source))
	case theirRoot < c.size && theirs.hasRoot():
		return c.invalid("rank %d has given root %d, and this rank root %d", source, theirRoot, c.root)
	}
	return c.invalid("rank %d has given another type or operator", source)
}

func (c *Comm) lengthsDiffer(who string) error {
	return c.invalid("%s has given another length than this rank's %d bytes", who, c.length)
}

func (c *Comm) send(buf []byte, dst int) error { return c.ep.Send(buf, dst, c.tag, false) }

func (c *Comm) recv(buf []byte, src int) error {
	st, err := c.ep.Recv(buf, src, engine.AnyTag)
	return c.check(st, err, src, len(buf))
}

// recvUpTo returns the part of buf that the message filled.
func (c *Comm) recvUpTo(buf []byte, src int) ([]byte, error) {
	st, err := c.ep.Recv(buf, src, engine.AnyTag)
	return buf[:st.Len], c.check(st, err, src, anyLength)
}

func (c *Comm) swap(out, in []byte, other int) error {
	st, err := c.ep.Sendrecv(out, other, c.tag, in, other, engine.AnyTag)
	return c.check(st, err, other, len(in))
}

// startSend and startRecv last until wait.
func (c *Comm) startSend(buf []byte, dst int) {
	if request, pending := c.ep.StartSend(buf, dst, c.tag); pending {
		c.sends = append(c.sends, request)
	}
}

func (c *Comm) startRecv(buf []byte, src int) {
	c.receives = append(c.receives, receive{c.ep.Irecv(buf, src, engine.AnyTag), src, len(buf)})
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
