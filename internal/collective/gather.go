package collective

import (
	"github.com/mpiwire/mpiwire/internal/cpu"
	"github.com/mpiwire/mpiwire/internal/proto"
)

// Gather gives the root every rank's part, and returns their lengths there.
func (c *Comm) Gather(part []byte, root int, element *proto.Term, grow Grow) (lengths []int, err error) {
	if err := c.beginRooted(proto.Call{What: gather, Type: element, Root: root, Bytes: none}); err != nil {
		return nil, err
	}
	t := c.byHost().tree(root)
	bundle, err := c.bundleUp(part, t)
	switch {
	case err != nil:
	case c.rank == root:
		if err = c.unpack(bundle, t.order); err == nil {
			lengths = c.placeWithOwn(part, grow)
			c.receiveLarge()
			err = c.wait(nil)
		}
	case len(part) > smallPart:
		err = c.send(part, root)
	}
	return lengths, c.end(err)
}

// bundleUp collects the records of the caller's subtree, and sends them to its parent, if any.
func (c *Comm) bundleUp(part []byte, t *tree) ([]byte, error) {
	bundle := recordOf(part).appendTo(c.space(0, len(t.order)*maxRecord)[:0])
	for _, child := range t.children {
		theirs, err := c.recvUpTo(bundle[len(bundle):cap(bundle)], child)
		if err != nil {
			return nil, err
		}
		bundle = bundle[:len(bundle)+len(theirs)]
	}
	if t.parent < 0 {
		return bundle, nil
	}
	return bundle, c.send(bundle, t.parent)
}

// placeWithOwn is place for a result that holds the caller's one part.
func (c *Comm) placeWithOwn(part []byte, grow Grow) []int {
	sources := [1][]byte{part}
	lengths := c.place(grow, sources[:])
	cpu.Copy(c.records[c.rank].data, sources[0])
	return lengths
}

func (c *Comm) receiveLarge() {
	for rank, r := range c.records {
		if r.large() && rank != c.rank {
			c.startRecv(r.data, rank)
		}
	}
}

// Allgather gives every rank every rank's part, and returns their lengths.
func (c *Comm) Allgather(part []byte, element *proto.Term, grow Grow) ([]int, error) {
	return c.allgather(proto.Call{What: allgather, Type: element, Root: none, Bytes: none}, part, grow)
}

// ShareWishes is the Allgather of a Split.
func (c *Comm) ShareWishes(wish []byte, grow Grow) error {
	_, err := c.allgather(proto.Call{What: split, Root: none, Bytes: none}, wish, grow)
	return err
}

func (c *Comm) allgather(call proto.Call, part []byte, grow Grow) ([]int, error) {
	if err := c.begin(call); err != nil {
		return nil, err
	}
	l := c.byHost()
	if err := c.shareRecords(part, l); err != nil {
		return nil, c.end(err)
	}
	lengths := c.placeWithOwn(part, grow)
	if !l.flat() {
		return lengths, c.end(c.spreadLarge(l))
	}
	c.receiveLarge()
	if own := c.records[c.rank]; own.large() {
		for _, rank := range l.all.others {
			c.startSend(own.data, rank)
		}
	}
	return lengths, c.end(c.wait(nil))
}

func (c *Comm) shareRecords(part []byte, l *layout) error {
	if c.size == 2 {
		return c.exchangeRecords([][]byte{part, part})
	}
	t := l.tree(0)
	bundle, err := c.bundleUp(part, t)
	if err == nil && t.parent >= 0 {
		bundle, err = c.recvUpTo(c.space(1, c.size*maxRecord), t.parent)
	}
	if err == nil {
		err = c.down(bundle, -1, t.children)
	}
	if err != nil {
		return err
	}
	return c.unpack(bundle, t.whole)
}

// spreadLarge broadcasts each large part, so that it reaches each host once.
func (c *Comm) spreadLarge(l *layout) error {
	for rank, r := range c.records {
		if r.large() {
			if err := c.spread(r.data, l.tree(rank)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *Comm) checkParts(parts [][]byte) error {
	if len(parts) != c.size {
		return c.invalid("there are %d parts for %d ranks", len(parts), c.size)
	}
	return nil
}

func (c *Comm) sendLarge(parts [][]byte, l *layout) {
	for _, rank := range l.all.others {
		if len(parts[rank]) > smallPart {
			c.startSend(parts[rank], rank)
		}
	}
}

// Scatter gives rank i the root's parts[i]. It may replace entries of parts.
func (c *Comm) Scatter(parts [][]byte, root int, element *proto.Term, grow Grow) error {
	if err := c.beginRooted(proto.Call{What: scatter, Type: element, Root: root, Bytes: none}); err != nil {
		return err
	}
	l := c.byHost()
	t := l.tree(root)
	own, err := c.bundleDown(parts, t)
	if err != nil {
		return c.end(c.wait(err))
	}
	result := grow(own.length)
	switch {
	case c.rank == root:
		for i, part := range parts {
			parts[i] = apart(part, result)
		}
		c.sendLarge(parts, l)
		cpu.Copy(result, parts[root])
	case own.large():
		c.startRecv(result, root)
	default:
		copy(result, own.data)
	}
	return c.end(c.wait(nil))
}

// bundleDown starts to send each child the records of its subtree, and returns the caller's own.
func (c *Comm) bundleDown(parts [][]byte, t *tree) (own record, err error) {
	bundle := c.space(0, len(t.order)*maxRecord)
	if t.parent >= 0 {
		bundle, err = c.recvUpTo(bundle, t.parent)
	} else if err = c.checkParts(parts); err == nil {
		bundle = bundle[:0]
		for _, rank := range t.order {
			bundle = recordOf(parts[rank]).appendTo(bundle)
		}
	}
	if err == nil {
		own, bundle, err = c.nextRecord(bundle)
	}
	for i := 0; i < len(t.children) && err == nil; i++ {
		rest := bundle
		for range t.below[i] {
			if _, rest, err = c.nextRecord(rest); err != nil {
				return own, err
			}
		}
		c.startSend(bundle[:len(bundle)-len(rest)], t.children[i])
		bundle = rest
	}
	return own, err
}
