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
	// These settle the delay where one look in 33 comes too early.
	delayUp, delayDown = 256, 8
	// A reply that takes more looks than this was computed, not merely under way: no delay suits it.
	promptLooks = 8
	// A chunk of up to this size is fetched beside its slot, on the guess that it is as long as the last.
	maxGuessedChunk = 1 << 10
	// A chunk of up to this size is fetched for writing. For a longer one, that is slower than reading.
	maxOwnedChunk = 8 << 10
	lookSpacing   = 40
)

// rally follows the slots that come in the turn lines. Whether a pair takes turns or swaps,
// the next is likely to come where the one before the last did.
type rally struct {
	last, likely uint32 // turn lines
	length       uint32 // how many slots in a row have come in the likely one
	chunk        int    // the length of the last one's chunk
	delay        int    // 0 <= delay <= maxDelay
}

func (r *rally) follow(line uint32, chunk int) {
	if r.length++; line != r.likely {
		r.length = 0
	}
	r.last, r.likely, r.chunk = line, r.last, chunk
}

func (r *rally) adjust(by int) { r.delay = min(max(r.delay+by, 0), maxDelay) }

// hasTurn reports whether the next slot goes into a turn line. Only a reply gains by that.
func (l *Link) hasTurn() bool { return l.wroteLast == 0 && l.held != 0 }

// nextTurn picks the turn line that was read last if we still hold it, and otherwise the other.
func (l *Link) nextTurn() uint32 { return (l.in.rally.last ^ ^l.held>>(l.in.rally.last&1)) & 1 }

func (l *Link) holds(line uint32) bool { return atomic.LoadUint32(&l.held)>>(line&1)&1 != 0 }

// inTurn returns a turn line if the next slot has come in it.
func (l *Link) inTurn(line uint32) *slot {
	if s := l.turns[line&1].slot; !l.holds(line) && atomic.LoadUint32(&s.stamp) == l.in.seq|l.theirMark {
		return s
	}
	return nil
}

func (l *Link) turnOf(s *slot) uint32 {
	if s == l.turns[0].slot {
		return 0
	}
	return 1
}

// Await looks up to that many times for something to read, a PAUSE apart.
func (l *Link) Await(looks int) bool {
	// A look straight after our own write would only take a line from under the peer's reply.
	if atomic.LoadUint32(&l.wroteLast) == 0 && l.arrived() != nil {
		return true
	}
	if r := &l.in.rally; r.length > 1 && looks > promptLooks && !l.holds(r.likely) {
		return l.awaitReply(looks)
	}
	for range looks {
		if cpu.Pause(); l.arrived() != nil {
			return true
		}
	}
	return false
}

// awaitReply polls the likely turn line as if to write it. The line then arrives ready for our
// answer, which saves the second crossing that taking it over would cost.
func (l *Link) awaitReply(looks int) bool {
	r := &l.in.rally
	likely := &l.turns[r.likely&1]
	cpu.Linger(r.delay>>delayShift + 1)
	cpu.Own(likely.bytes(), lineSize)
	if r.chunk > 0 && r.chunk <= maxGuessedChunk {
		cpu.Own(&likely.bulk[0], r.chunk)
	}
	if l.inTurn(r.likely) != nil {
		r.adjust(-delayDown)
		return true
	}
	for look := range looks {
		if cpu.Pause(); r.chunk == 0 {
			cpu.Linger(lookSpacing)
			cpu.Own(likely.bytes(), lineSize)
		}
		if l.arrived() != nil {
			if look < promptLooks {
				r.adjust(delayUp)
			}
			return true
		}
	}
	r.adjust(-delayUp)
	return false
}
