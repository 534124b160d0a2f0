package shmq

import (
	"sync/atomic"

	"github.com/mpiwire/mpiwire/internal/cpu"
)

// A look at a line that the peer is about to write takes it from under the peer, and costs two more
// crossings. So in a rally the first look waits for as long as replies have been taking.
const (
	delayShift = 4 // a delay counts sixteenths of cpu.Linger's cycles
	maxDelay   = 800 << delayShift
	// These settle the delay where one look in three comes too early. With fewer, each side's delay
	// makes the other's looks early, and the two climb together.
	delayUp, delayDown = 32, 16
	// A reply that takes more looks than this was computed, not merely under way: no delay suits it.
	promptLooks = 8
	// A chunk of up to this size is fetched beside its slot, on the guess that it is as long as the last.
	maxGuessedChunk = 1 << 10
	// A chunk in a reply buffer of up to this size is fetched for writing. For a longer one, that is slower than reading.
	maxOwnedChunk = 8 << 10
	// coldBuffer is how much of a reply buffer is filled even if none of it has been read.
	coldBuffer = 4 << 10
	// lookSpacing is the cycles between two fetches of a reply line for writing.
	lookSpacing = 40
)

// holding is one side's view of the two reply lines, or of the two reply buffers. Whether a pair alternates
// or swaps, the peer is likely to write next where it wrote the time before last.
type holding struct {
	bits         uint32 // bit i: number i has nothing unread, and is ours to write
	last, likely uint32 // change only with a read
}

func (h *holding) has(i uint32) bool { return atomic.LoadUint32(&h.bits)>>(i&1)&1 != 0 }

func (h *holding) gain(i uint32) {
	cpu.Publish(&h.bits, h.bits|1<<(i&1))
	h.last, h.likely = i, h.last
}

// spend gives up the one that was read last if we still hold it, and otherwise the other.
func (h *holding) spend() uint32 {
	i := (h.last ^ ^h.bits>>(h.last&1)) & 1
	cpu.Publish(&h.bits, h.bits&^(1<<i))
	return i
}

// rally follows a pair that answers each other in the reply lines.
type rally struct {
	length   uint32 // how many slots in a row have come in the likely line
	chunk    int    // the length of the last one's chunk in a reply buffer
	lookedAt uint32 // the reader's seq when Look last waited
	delay    int    // 0 <= delay <= maxDelay
}

func (r *rally) adjust(by int) { r.delay = min(max(r.delay+by, 0), maxDelay) }

// mayReply reports whether the next slot goes into a reply line. Only a reply gains by that.
func (l *Link) mayReply() bool { return l.wroteLast == 0 && l.linesHeld.bits != 0 }

// inReplyLine returns a reply line if the next slot has come in it.
func (l *Link) inReplyLine(line uint32) *slot {
	if s := l.lines[line&1]; !l.linesHeld.has(line) && atomic.LoadUint32(&s.stamp) == l.in.seq|l.theirMark {
		return s
	}
	return nil
}

// spendBuffer returns the part of a reply buffer that is worth filling. Past what we have read of it, its lines
// may be in the peer's cache, and cost more than the ring's. So the part in use doubles at most.
func (l *Link) spendBuffer() ([]byte, place) {
	i := l.buffersHeld.spend()
	buffer := l.buffers[i]
	return buffer[:min(int(wholeLines(2*l.warm[i]+coldBuffer)), len(buffer))], inBuffer | place(i<<bufferShift)
}

// gainLine takes over a reply line that has been read.
func (l *Link) gainLine(s *slot) {
	var line uint32
	if s != l.lines[0] {
		line = 1
	}
	if l.in.rally.length++; line != l.linesHeld.likely {
		l.in.rally.length = 0
	}
	l.linesHeld.gain(line)
}

// Await looks up to that many times for something to read, a PAUSE apart.
func (l *Link) Await(looks int) bool {
	// A look straight after our own write would only take a line from under the peer's reply.
	if l.Begun() || atomic.LoadUint32(&l.wroteLast) == 0 && l.arrived() {
		return true
	}
	if l.in.rally.length > 1 && looks > promptLooks && !l.linesHeld.has(l.linesHeld.likely) {
		return l.awaitReply(looks)
	}
	for range looks {
		if cpu.Pause(); l.arrived() {
			return true
		}
	}
	return false
}

// Look is Ready, for a caller that is likely to ask again at once.
// After our own write in a rally, it gives the reply time to come.
func (l *Link) Look() bool {
	if l.in.rally.length > 1 && l.in.rally.lookedAt != l.in.seq && atomic.LoadUint32(&l.wroteLast) != 0 {
		l.in.rally.lookedAt = l.in.seq
		return l.Await(promptLooks + 1)
	}
	return l.Ready()
}

// awaitReply polls the likely reply line as if to write it. The line then arrives ready for our
// answer, which saves the second crossing that taking it over would cost.
func (l *Link) awaitReply(looks int) bool {
	r, likely := &l.in.rally, l.lines[l.linesHeld.likely&1]
	cpu.Linger(r.delay>>delayShift + 1)
	cpu.Own(likely.bytes(), lineSize)
	if r.chunk > 0 && r.chunk <= maxGuessedChunk {
		cpu.Own(&l.buffers[l.buffersHeld.likely&1][0], r.chunk)
	}
	if s := l.inReplyLine(l.linesHeld.likely); s != nil {
		l.in.slot = s
		r.adjust(-delayDown)
		return true
	}
	for look := range looks {
		if cpu.Pause(); r.chunk == 0 {
			cpu.Linger(lookSpacing)
			cpu.Own(likely.bytes(), lineSize)
		}
		if l.arrived() {
			if look < promptLooks {
				r.adjust(delayUp)
			}
			return true
		}
	}
	r.adjust(-delayUp)
	return false
}
