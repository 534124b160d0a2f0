package shmq

import (
	"math"
	"time"

	"github.com/mpiwire/mpiwire/internal/transport"
)

// A single copy moves a message from the sender's buffer straight into the receiver's.
// The receiver begins it and invites the sender. Each then claims chunks from its own end, so
// they meet in the middle, or one finishes alone if the other is busy. The first rank always
// takes the front, which keeps each half of a buffer that goes to and fro in one core's cache.
//
// side.claims is serial<<48 | front<<24 | back: chunks front..back-1 are unclaimed. The serial
// keeps a late sender out of the next copy. side.helped counts the chunks that the sender has
// finished with, plus helpFailed if it could not write one.
const (
	indexBits  = 24
	indexMask  = 1<<indexBits - 1
	helpFailed = 1 << 32
)

// Each chunk costs a system call, and cannot be interrupted.
const minCopyChunk, maxCopyChunk = 32 << 10, 512 << 10

// Copier makes single copies with one peer, one at a time in each direction.
type Copier struct {
	link  *Link
	front bool
	peer  process

	serial  uint16
	pull    transfer
	claimed uint64 // chunks of pull that the sender did not get
	failed  bool
	help    transfer
}

type transfer struct {
	local  []byte
	remote uint64
	serial uint16
}

func (t *transfer) chunkSize() int {
	const page = 4 << 10
	half := (len(t.local)/2 + page) &^ (page - 1)
	if len(t.local)%(2*page) == 0 {
		half = len(t.local) / 2
	}
	return min(max(half, minCopyChunk), maxCopyChunk)
}

func (t *transfer) chunks() uint64 { return uint64((len(t.local) + t.chunkSize() - 1) / t.chunkSize()) }

// claim takes the next chunk at our end. It returns nil if none is left.
func (c *Copier) claim(receiver *side, t *transfer) (local []byte, remote uint64) {
	for {
		old := receiver.claims.Load()
		front, back := old>>indexBits&indexMask, old&indexMask
		if uint16(old>>(2*indexBits)) != t.serial || front >= back || back > t.chunks() {
			return nil, 0
		}
		index, claimed := back-1, old-1
		if c.front {
			index, claimed = front, old+1<<indexBits
		}
		if receiver.claims.CompareAndSwap(old, claimed) {
			start := int(index) * t.chunkSize()
			return t.local[start:min(start+t.chunkSize(), len(t.local))], t.remote + uint64(start)
		}
	}
}

// Memory returns the link's means of single copy.
func (l *Link) Memory() transport.Memory { return &l.copier }

func (c *Copier) init(l *Link, front bool) {
	c.link, c.front = l, front
	c.peer.init(l)
}

// Usable reports whether the kernel lets us read the peer's memory.
// The peer must have sent a frame.
func (c *Copier) Usable() bool { return c.peer.mayRead(c.link) }

// Begin starts to fill dst from the peer's address. The peer's Join needs the serial returned.
// Serials wrap, so only a copy whose invitation goes straight into the ring may be shared:
// the ring then bounds how far the peer is behind.
func (c *Copier) Begin(dst []byte, src uint64, shared bool) (serial uint16) {
	if shared {
		c.serial = c.serial%math.MaxUint16 + 1
		serial = c.serial
	}
	c.pull, c.claimed, c.failed = transfer{dst, src, serial}, 0, false
	c.link.mine.helped.Store(0)
	c.link.mine.claims.Store(uint64(serial)<<(2*indexBits) | c.pull.chunks())
	return serial
}

// Pull advances the copy that Begin started, by one chunk at most.
func (c *Copier) Pull() transport.Outcome {
	if local, remote := c.claim(c.link.mine, &c.pull); local != nil {
		c.claimed++
		if !c.peer.read(local, remote) {
			c.revokePull()
		}
		return transport.Copying
	}
	// Orders the sender's writes before our caller's reads; partner: the Add in Help.
	helped := c.link.mine.helped.Load()
	if c.claimed+helped%helpFailed < c.pull.chunks() {
		return transport.Waiting
	}
	c.pull = transfer{}
	// A sender that has given up may have reused its buffer under our reads. This is a
	// read-modify-write so that it comes after them on any processor; partner: revokeSends.
	if c.failed || helped >= helpFailed || c.link.theirs.revoked.Add(0) != 0 {
		return transport.Failed
	}
	return transport.Done
}

func (c *Copier) revokePull() {
	old := c.link.mine.claims.Swap(0)
	if front, back := old>>indexBits&indexMask, old&indexMask; front < back {
		c.claimed += back - front
	}
	c.failed = true
}

// Abandon ends the copy that Begin started. It blocks until the sender can no longer write
// into the buffer: a broken link does not mean a dead peer, and a stopped one can wake.
func (c *Copier) Abandon() {
	c.revokePull()
	for c.Pull() == transport.Waiting && !c.peer.exitsWithin(time.Millisecond) {
	}
}

// Join accepts the peer's invitation to write src to its address, if the kernel allows that.
func (c *Copier) Join(src []byte, dst uint64, serial uint16) bool {
	c.help = transfer{src, dst, serial}
	return c.peer.mayWrite(c.link)
}

// Help writes one chunk of the copy that was joined. It reports false if none was left.
func (c *Copier) Help() bool {
	local, remote := c.claim(c.link.theirs, &c.help)
	if local == nil {
		c.help = transfer{}
		return false
	}
	result := uint64(1)
	if !c.peer.write(local, remote) {
		result += helpFailed
	}
	c.link.theirs.helped.Add(result)
	return true
}

// revokeSends tells the peer that our buffers may change from now on. It is a read-modify-write
// so that it comes before those changes on any processor; partner: Pull.
func (c *Copier) revokeSends() { c.link.mine.revoked.Swap(1) }

func (c *Copier) close() { c.peer.close() }
