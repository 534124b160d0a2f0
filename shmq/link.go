package shmq

import (
	"io"
	"os"
	"sync/atomic"

	"github.com/edsrzf/mmap-go"
	"golang.org/x/sys/unix"

	"github.com/mpiwire/mpiwire/internal/cpu"
)

// Link is one rank's end of a segment, and a [transport.Link]. The goroutine that reads may call
// Ready and Await while another writes.
type Link struct {
	in  reader
	out writer

	replyParts
	linesHeld, buffersHeld holding
	warm                   [2]int // how much of each reply buffer we read when it last came
	wroteLast              uint32 // if 1, nothing has been read since our last write
	myMark, theirMark      uint32
	mine, theirs           *side
	fenceScratch           atomic.Uint32
	socket                 int
	hungUp                 bool
	memory                 mmap.MMap
	copier                 Copier
}

// Open maps the segment and takes over socket, a non-blocking Unix socket to the peer.
// Exactly one of the two ranks is first.
func Open(segment *os.File, socket int, first bool) (*Link, error) {
	memory, bulkSize, err := mapSegment(segment)
	if err != nil {
		_ = unix.Close(socket)
		return nil, err
	}
	l := newLink(memory, bulkSize, socket, first)
	l.memory = memory
	return l, nil
}

func newLink(memory []byte, bulkSize, socket int, first bool) *Link {
	me := uint32(1)
	if first {
		me = 0
	}
	h, t, rings := carve(memory, bulkSize)
	l := &Link{
		replyParts: t, linesHeld: holding{bits: 1 << me}, buffersHeld: holding{bits: 1 << me}, myMark: 1 + me, theirMark: 2 - me,
		mine: &h[me], theirs: &h[1-me], socket: socket,
	}
	l.out.ring, l.in.ring = rings[me], rings[1-me]
	l.in.expect()
	l.out.distance = distance{measured: cpu.HasChiplets()}
	l.copier.init(l, first)
	return l
}

// Descriptor becomes readable when the peer rings or hangs up.
func (l *Link) Descriptor() int { return l.socket }

// Notice takes in what made the descriptor readable.
func (l *Link) Notice() {
	var rings [64]byte
	n, err := unix.Read(l.socket, rings[:])
	if n == 0 || err != nil && err != unix.EAGAIN && err != unix.EINTR {
		l.hungUp = true
	}
}

// Err says why nothing more will arrive. It is io.EOF once a peer that hung up has been read out.
func (l *Link) Err() error {
	if l.in.err == nil && l.hungUp && !l.Ready() {
		return io.EOF
	}
	return l.in.err
}

// Arm asks the peer to ring for its next frame and, with wantRoom, when it frees space.
// The caller must try the link once more before it sleeps.
func (l *Link) Arm(wantRoom bool) {
	state := uint32(wantsFrames)
	if wantRoom {
		state = wantsFramesOrRoom
	}
	// Partners: the fence in wakePeer, and the stores in publishPosition. Each side stores and then
	// loads, so either the caller's last try sees the peer's work, or the peer sees this flag.
	l.mine.asleep.Store(state)
}

// Disarm undoes Arm.
func (l *Link) Disarm() { l.mine.asleep.Store(awake) }

// Flush publishes the frames that Write has held back, and wakes the peer if it sleeps.
func (l *Link) Flush() bool {
	if len(l.out.batch) > 0 {
		l.publishBatch()
	}
	l.wakePeer()
	return true
}

func (l *Link) wakePeer() {
	cpu.Fence(&l.fenceScratch) // orders the stamp before the load below; partner: Arm
	if l.theirs.asleep.Load() != awake {
		l.ringDoorbell()
	}
}

// nudgePeer is wakePeer without the fence, which would wait for every line just written.
// It can miss a peer that is only now falling asleep, so Flush must follow.
func (l *Link) nudgePeer() {
	if l.theirs.asleep.Load() != awake {
		l.ringDoorbell()
	}
}

func (l *Link) ringDoorbell() {
	if l.theirs.asleep.Swap(awake) != awake {
		// A full socket has rings enough in it, and a closed one shows in Notice.
		_ = unix.Send(l.socket, []byte{0}, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
	}
}

// CloseWrite tells the peer that no more frames follow.
func (l *Link) CloseWrite() {
	l.copier.revokeSends()
	_ = unix.Shutdown(l.socket, unix.SHUT_WR) // fails only if the peer has gone
}

// Close releases the link. No call may be in progress or follow.
func (l *Link) Close() {
	l.copier.revokeSends()
	l.copier.close()
	_ = unix.Close(l.socket)
	if l.memory != nil {
		_ = l.memory.Unmap() // cannot fail on a whole mapping
	}
}
