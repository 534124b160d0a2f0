package collective

import (
	"encoding/binary"
	"net"
	"slices"

	"github.com/mpiwire/mpiwire/internal/proto"
)

// Up to smallBcast bytes go straight down the tree.
const smallBcast = 64 << 10

// Bcast gives every rank the root's buf.
func (c *Comm) Bcast(buf []byte, root int) error {
	if err := c.beginRooted(proto.Call{What: bcast, Root: root, Bytes: len(buf)}); err != nil {
		return err
	}
	return c.end(c.spread(buf, c.byHost().tree(root)))
}

// valuePiece is how much of a value is broadcast at a time, so that the root need not copy all of it.
const valuePiece = 4 << 20

// BcastParts returns on every other rank what the root's parts make together.
func (c *Comm) BcastParts(parts net.Buffers, size, root int) (joined []byte, err error) {
	if err := c.beginRooted(proto.Call{What: bcastValue, Root: root, Bytes: none}); err != nil {
		return nil, err
	}
	t, word := c.byHost().tree(root), binary.LittleEndian.AppendUint64(c.space(1, 8)[:0], uint64(size))
	if err = c.down(word, t.parent, t.children); err == nil && c.rank != root {
		size = int(binary.LittleEndian.Uint64(word))
		joined = make([]byte, size)
	}
	for start := 0; start < size && err == nil; start += valuePiece {
		var piece []byte
		if length := min(valuePiece, size-start); c.rank != root {
			piece = joined[start:][:length]
		} else {
			piece = c.space(0, length)
			_, _ = parts.Read(piece) // they hold that much
		}
		err = c.spread(piece, t)
	}
	return joined, c.end(err)
}

// down receives buf from the parent, if any, and sends it to the children, farthest first.
func (c *Comm) down(buf []byte, parent int, children []int) error {
	if parent >= 0 {
		if err := c.recv(buf, parent); err != nil {
			return err
		}
	}
	if len(children) == 1 {
		return c.send(buf, children[0])
	}
	for _, child := range slices.Backward(children) {
		c.startSend(buf, child)
	}
	return c.wait(nil)
}

// spread broadcasts a buffer. Between hosts, the root deals out blocks
// and the others pass them round, so that no interface carries the data more than once each way.
func (c *Comm) spread(buf []byte, t *tree) error {
	if len(t.leaders.ranks) <= 2 || len(buf) <= smallBcast {
		return c.down(buf, t.parent, t.children)
	}
	if t.isLeader {
		if err := c.dealAndPass(buf, t.leaders); err != nil {
			return err
		}
	}
	parent, children := t.local()
	return c.down(buf, parent, children)
}

func (c *Comm) dealAndPass(buf []byte, leaders team) error {
	others := team{leaders.ranks[1:], leaders.me - 1}
	if leaders.me == 0 {
		for i, rank := range others.ranks {
			c.startSend(others.block(buf, 1, i), rank)
		}
		return c.wait(nil)
	}
	if err := c.recv(others.block(buf, 1, others.me), leaders.ranks[0]); err != nil {
		return err
	}
	return c.shareBlocks(buf, 1, others)
}

// block returns one member's share of buf, in whole elements.
func (t team) block(buf []byte, element, member int) []byte {
	count, n := len(buf)/element, len(t.ranks)
	return buf[count*member/n*element : count*(member+1)/n*element]
}

// others yields the other members and their ranks, starting after the caller so that they spread out.
func (t team) others(yield func(member, rank int) bool) {
	for step := 1; step < len(t.ranks); step++ {
		if member := (t.me + step) % len(t.ranks); !yield(member, t.ranks[member]) {
			return
		}
	}
}

// shareBlocks gives every member the block of buf that each holds.
func (c *Comm) shareBlocks(buf []byte, element int, t team) error {
	for member, rank := range t.others {
		c.startRecv(t.block(buf, element, member), rank)
		c.startSend(t.block(buf, element, t.me), rank)
	}
	return c.wait(nil)
}
