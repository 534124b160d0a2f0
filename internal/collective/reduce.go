package collective

import (
	"math/bits"

	"github.com/mpiwire/mpiwire/internal/proto"
)

const (
	// A reduction is large from this size, once each rank's block of it is worth a message.
	largeReduction = 16 << 10
	minBlock       = 2 << 10
	// How much of its share a rank reduces at a time. In shared memory, what matters is that all
	// the copies stay in the cache; between hosts, that there are few round trips.
	localBlock  = 64 << 10
	remoteBlock = 128 << 10
)

// Reduction says how to combine. The result's bits depend only on the data and the layout.
type Reduction struct {
	Element  int // its size in bytes
	Type, Op *proto.Term
	Ordered  bool // the operands must come in rank order
}

// Combine sets dst to a op b, element by element. dst may be either of them.
type Combine func(dst, a, b []byte)

// Barrier returns when every rank has called it.
func (c *Comm) Barrier() error {
	if err := c.begin(proto.Call{What: barrier, Root: none, Bytes: none}); err != nil {
		return err
	}
	return c.end(c.allreduceSmall(nil, nil, c.byHost(), func(_, _, _ []byte) {}))
}

func (c *Comm) layoutFor(r Reduction) *layout {
	if r.Ordered {
		return c.byRun()
	}
	return c.byHost()
}

func (c *Comm) isLarge(data []byte) bool { return len(data) >= max(largeReduction, c.size*minBlock) }

// prepare returns the input to use: a copy, if writing the output would overwrite it too soon.
func (c *Comm) prepare(send, recv []byte) ([]byte, error) {
	if len(send) != len(recv) {
		return nil, c.invalid("send has %d bytes, and recv has %d", len(send), len(recv))
	}
	if len(send) > 0 && &send[0] == &recv[0] {
		return send, nil
	}
	return apart(send, recv), nil
}

// Allreduce gives every rank the combination of all ranks' send.
func (c *Comm) Allreduce(send, recv []byte, r Reduction, combine Combine) error {
	if err := c.begin(proto.Call{What: allreduce, Type: r.Type, Op: r.Op, Root: none, Bytes: len(send)}); err != nil {
		return err
	}
	send, err := c.prepare(send, recv)
	switch {
	case err != nil:
	case c.isLarge(send):
		err = c.allreduceLarge(send, recv, r, combine)
	default:
		err = c.allreduceSmall(send, recv, c.layoutFor(r), combine)
	}
	return c.end(err)
}

// allreduceSmall goes up each group's tree, doubles among the leaders, and comes down again.
func (c *Comm) allreduceSmall(send, recv []byte, l *layout, combine Combine) error {
	copy(recv, send)
	if len(l.local.ranks) == 1 {
		return c.double(recv, l.leaders, combine)
	}
	parent, children := l.tree(0).local()
	err := c.up(recv, parent, children, combine)
	if err == nil && parent < 0 {
		err = c.double(recv, l.leaders, combine)
	}
	if err != nil {
		return err
	}
	return c.down(recv, parent, children)
}

// up folds the children's values into value, in order, and sends that to the parent, if any.
func (c *Comm) up(value []byte, parent int, children []int, combine Combine) error {
	theirs := c.space(0, len(value))
	for _, child := range children {
		if err := c.recv(theirs, child); err != nil {
			return err
		}
		combine(value, value, theirs)
	}
	if parent < 0 {
		return nil
	}
	return c.send(value, parent)
}

// double is recursive doubling. The members past a power of two first pair off with a neighbour,
// which keeps rank order. Both of a pair compute the same expression, so they get the same bits.
func (c *Comm) double(value []byte, t team, combine Combine) error {
	width := 1 << (bits.Len(uint(len(t.ranks))) - 1)
	paired := len(t.ranks) - width
	place := t.me - paired
	var follower []int
	if t.me < 2*paired {
		if t.me%2 == 1 {
			if err := c.send(value, t.ranks[t.me-1]); err != nil {
				return err
			}
			return c.recv(value, t.ranks[t.me-1])
		}
		place, follower = t.me/2, t.ranks[t.me+1:t.me+2]
		if err := c.up(value, -1, follower, combine); err != nil {
			return err
		}
	}
	theirs := c.space(0, len(value))
	for bit := 1; bit < width; bit *= 2 {
		other := place ^ bit
		if err := c.swap(value, theirs, t.ranks[other+min(other, paired)]); err != nil {
			return err
		}
		if place < other {
			combine(value, value, theirs)
		} else {
			combine(value, theirs, value)
		}
	}
	if follower == nil {
		return nil
	}
	return c.send(value, follower[0])
}

func (c *Comm) allreduceLarge(send, recv []byte, r Reduction, combine Combine) error {
	l := c.layoutFor(r)
	if l.flat() {
		return c.reduceBlocks(send, recv, r.Element, l.all, everyone, combine)
	}
	if err := c.reduceBlocks(send, recv, r.Element, l.local, 0, combine); err != nil {
		return err
	}
	if l.local.me == 0 {
		if err := c.reduceBlocks(recv, recv, r.Element, l.leaders, everyone, combine); err != nil {
			return err
		}
	}
	parent, children := l.tree(0).local()
	return c.down(recv, parent, children)
}

// Reduce gives the root the combination of all ranks' send. Only the root's recv is used.
func (c *Comm) Reduce(send, recv []byte, root int, r Reduction, combine Combine) (err error) {
	if err := c.beginRooted(proto.Call{What: reduce, Type: r.Type, Op: r.Op, Root: root, Bytes: len(send)}); err != nil {
		return err
	}
	if c.rank == root {
		send, err = c.prepare(send, recv)
	}
	switch {
	case err != nil:
	case c.isLarge(send):
		err = c.reduceLarge(send, recv, root, r, combine)
	default:
		if c.rank != root {
			recv = c.space(1, len(send))
		}
		copy(recv, send)
		err = c.reduceSmall(recv, root, r, combine)
	}
	return c.end(err)
}

func (c *Comm) reduceSmall(value []byte, root int, r Reduction, combine Combine) error {
	top := root
	if r.Ordered {
		top = 0 // only that tree is in rank order
	}
	t := c.layoutFor(r).tree(top)
	if err := c.up(value, t.parent, t.children, combine); err != nil {
		return err
	}
	return c.move(value, top, root)
}

func (c *Comm) move(value []byte, from, to int) error {
	switch {
	case from == to:
	case c.rank == from:
		return c.send(value, to)
	case c.rank == to:
		return c.recv(value, from)
	}
	return nil
}

func (c *Comm) reduceLarge(send, recv []byte, root int, r Reduction, combine Combine) error {
	l := c.layoutFor(r)
	if l.flat() {
		return c.reduceBlocks(send, recv, r.Element, l.all, root, combine)
	}
	if c.rank != root && l.local.me == 0 {
		recv = c.space(1, len(send))
	}
	if err := c.reduceBlocks(send, recv, r.Element, l.local, 0, combine); err != nil {
		return err
	}
	top := l.groupOf(root)
	if l.local.me == 0 {
		if err := c.reduceBlocks(recv, recv, r.Element, l.leaders, top, combine); err != nil {
			return err
		}
	}
	return c.move(recv, l.leaders.ranks[top], root)
}

// everyone, in place of a member, gives the result to all.
const everyone = -1

// reduceBlocks has each member reduce one block of each segment, and pass it to the target member.
// Every byte crosses each member's link about once each way. Only a target's recv is used.
func (c *Comm) reduceBlocks(send, recv []byte, element int, t team, target int, combine Combine) error {
	n := len(t.ranks)
	if n == 1 {
		copy(recv, send)
		return nil
	}
	block := remoteBlock
	if c.shares(t.ranks[0], t.ranks[1]) {
		block = localBlock
	}
	segment := max(block/element, 1) * element * n
	for start := 0; start < len(send); start += segment {
		in := send[start:min(start+segment, len(send))]
		var out, result []byte
		if target == everyone || target == t.me {
			out = recv[start : start+len(in)]
			result = t.block(out, element, t.me)
		}
		result, err := c.reduceOwnBlock(in, result, element, t, combine)
		switch {
		case err != nil:
		case target == everyone:
			err = c.shareBlocks(out, element, t)
		case target != t.me:
			err = c.send(result, t.ranks[target])
		default:
			for member, rank := range t.others {
				c.startRecv(t.block(out, element, member), rank)
			}
			err = c.wait(nil)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// reduceOwnBlock combines all members' copies of the caller's block into result or, if that is
// nil, into scratch space, and returns it.
func (c *Comm) reduceOwnBlock(in, result []byte, element int, t team, combine Combine) ([]byte, error) {
	own := t.block(in, element, t.me)
	space := c.space(0, len(own)*len(t.ranks))
	slot := func(member int) []byte { return space[member*len(own):][:len(own)] }
	for member, rank := range t.others {
		c.startRecv(slot(member), rank)
		c.startSend(t.block(in, element, member), rank)
	}
	if err := c.wait(nil); err != nil {
		return nil, err
	}
	var sum []byte
	for member := range t.ranks {
		operand, dst := slot(member), slot(t.me)
		if member == t.me {
			operand = own
		}
		if member == len(t.ranks)-1 && result != nil {
			dst = result
		}
		if member == 0 {
			sum = operand
		} else {
			combine(dst, sum, operand)
			sum = dst
		}
	}
	return sum, nil
}
