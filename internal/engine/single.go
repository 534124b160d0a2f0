package engine

import (
	"math"

	"github.com/mpiwire/mpiwire/internal/cpu"
	"github.com/mpiwire/mpiwire/internal/wire"
	"github.com/mpiwire/mpiwire/shmq"
)

// The sizes from which a single copy beats the ring's two.
const (
	singleCopyMin = 256<<10 + 1
	// The ring's copies overlap only while both ranks run.
	crowdedCopyMin = 128 << 10
)

// A single copy moves this much of one message before the next has its turn. The two ranks wait for
// each other at the end of a turn, so those are long while no other message waits.
const lonePull, sharedPull = 16 << 20, 2 << 20

// roomyRing is the size from which a ring holds enough for a rank's whole turn on a processor.
const roomyRing = 512 << 10

// singleCopyFrom returns the size from which a sender offers a single copy.
func singleCopyFrom(config Config) int {
	// On AMD's processors the kernel's one copy takes longer than our two, unless small rings
	// make crowded ranks take many turns.
	ringWins := cpu.HasChiplets() && (!config.Crowded || config.RingSize >= roomyRing)
	switch {
	case config.NoSingleCopy || ringWins && !config.PreferSingleCopy:
		return math.MaxInt
	case config.Crowded:
		return crowdedCopyMin
	}
	return singleCopyMin
}

// singleCopies is the state of the copies between our memory and one peer's.
type singleCopies struct {
	pulls   fifo[*request] // each with a hold; the front one is under way
	length  int            // of its turn
	helping *request       // a send that is in refs
}

func (s *singleCopies) active() bool { return !s.pulls.empty() || s.helping != nil }

func (e *Engine) copiesOnce(r *request) bool {
	ring := r.peer.first.ring
	return ring != nil && r.address != 0 && !e.config.NoSingleCopy && ring.Copier().Usable()
}

func (e *Engine) queuePull(r *request) {
	p := r.peer
	r.holds, r.moved = r.holds+1, 0
	e.inbound++
	if p.single.pulls.push(r); p.single.pulls.count == 1 {
		e.beginPull(r)
	}
	e.markBusy(p)
}

func (e *Engine) beginPull(r *request) {
	s := &r.peer.single
	if s.length = min(r.wanted()-r.moved, lonePull); s.pulls.count > 1 {
		s.length = min(s.length, sharedPull)
	}
	dst, shared := r.buf[r.moved:][:s.length], r.peer.control.empty()
	serial := r.peer.first.ring.Copier().Begin(dst, r.address+uint64(r.moved), shared)
	if !shared {
		return
	}
	h := wire.Header{Kind: kindInvite, Ref: r.ref, Arg: uint64(len(dst))}
	e.tell(r.peer, frame{header: h, note: makeNote(shmq.Address(dst), uint64(r.moved)<<16|uint64(serial))})
}

func (e *Engine) invited(p *peer, h wire.Header, n *note) error {
	r := p.refs.get(h.Ref, opSend)
	address, place := n.values()
	offset, serial := place>>16, uint16(place)
	if r == nil || p.first.ring == nil || h.Arg > uint64(len(r.buf)) || offset > uint64(len(r.buf))-h.Arg {
		return wire.Corrupt("invitation to copy send", uint64(h.Ref))
	}
	p.single.helping = nil
	if p.first.ring.Copier().Join(r.buf[offset:][:h.Arg], address, serial) {
		p.single.helping = r
		e.markBusy(p)
	}
	return nil
}

// advanceCopies moves one chunk at most. Receiving comes first: a rank that does both then
// fills its own buffer, which is the one it will read.
func (e *Engine) advanceCopies(p *peer) (moved bool) {
	s := &p.single
	if !s.active() {
		return false
	}
	copier := p.first.ring.Copier()
	if !s.pulls.empty() {
		outcome := copier.Pull()
		if outcome == shmq.Done || outcome == shmq.Failed {
			e.endPull(p, outcome)
		}
		if outcome != shmq.Waiting {
			return true
		}
	}
	if s.helping == nil {
		return false
	}
	if !copier.Help() {
		s.helping = nil
		e.tell(p, frame{header: wire.Header{Kind: kindHelped}})
	}
	return true
}

func (e *Engine) endPull(p *peer, outcome shmq.Outcome) {
	r := p.single.pulls.pop()
	switch r.moved += p.single.length; {
	case outcome == shmq.Failed:
		e.config.Log.Debug("single copy failed; using the ring", "peer", p.rank)
		e.accept(r)
		e.endInbound(r)
	case r.moved == r.wanted():
		e.answer(p, kindTaken, r.ref, 0)
		e.endInbound(r)
	default:
		p.single.pulls.push(r)
	}
	if !p.single.pulls.empty() {
		e.beginPull(*p.single.pulls.front())
	}
}

// abandonPull fails the copy under way with a failed peer, and closes the link, as soon as the
// peer can no longer write into the buffer.
func (e *Engine) abandonPull(p *peer) {
	r, ring := p.single.pulls.pop(), p.first.ring
	ring.CloseWrite()
	e.abandoning.Go(func() {
		ring.Copier().Abandon()
		ring.Close()
		e.mu.Lock()
		defer e.mu.Unlock()
		e.failInbound(r)
	})
}
