package proto

import (
	"github.com/mpiwire/mpiwire/internal/transport"
	"github.com/mpiwire/mpiwire/internal/wire"
)

// singleCopies is the state of the copies between our memory and one peer's.
type singleCopies struct {
	memory  transport.Memory // or nil
	pulls   fifo[*Request]   // each with a hold; the front one is under way
	length  int              // of its time slice
	helping *Request         // a send that is in refs
}

func (s *singleCopies) active() bool { return !s.pulls.empty() || s.helping != nil }

func (w *Worker) copiesOnce(r *Request) bool {
	memory := r.peer.single.memory
	return memory != nil && r.rare.address != 0 && !w.tuning.NoSingleCopy && memory.Usable()
}

func (w *Worker) queuePull(r *Request) {
	p := r.peer
	r.holds, r.rare.moved = r.holds+1, 0
	w.inbound++
	if p.single.pulls.push(r); p.single.pulls.count == 1 {
		w.beginPull(r)
	}
	w.markBusy(p)
}

func (w *Worker) beginPull(r *Request) {
	s := &r.peer.single
	if s.length = min(r.wanted()-r.rare.moved, w.tuning.LonePull); s.pulls.count > 1 {
		s.length = min(s.length, w.tuning.SharedPull)
	}
	dst, shared := r.buf[r.rare.moved:][:s.length], r.peer.control.empty()
	serial := s.memory.Begin(dst, r.rare.address+uint64(r.rare.moved), shared)
	if !shared {
		return
	}
	h := wire.Header{Kind: kindInvite, Ref: r.rare.ref, Arg: uint64(len(dst))}
	w.tell(r.peer, frame{header: h, note: makeNote(transport.Address(dst), uint64(r.rare.moved)<<16|uint64(serial))})
}

func (w *Worker) invited(p *peer, h wire.Header, n *note) error {
	r := p.refs.get(h.Ref, OpSend)
	address, place := n.values()
	offset, serial := place>>16, uint16(place)
	if r == nil || p.single.memory == nil || h.Arg > uint64(len(r.buf)) || offset > uint64(len(r.buf))-h.Arg {
		return wire.Corrupt("invitation to copy send", uint64(h.Ref))
	}
	p.single.helping = nil
	if p.single.memory.Join(r.buf[offset:][:h.Arg], address, serial) {
		p.single.helping = r
		w.markBusy(p)
	}
	return nil
}

// advanceCopies moves one chunk at most. Receiving comes first: a rank that does both then
// fills its own buffer, which is the one it will read.
func (w *Worker) advanceCopies(p *peer) (moved bool) {
	s := &p.single
	if !s.active() {
		return false
	}
	if !s.pulls.empty() {
		outcome := s.memory.Pull()
		if outcome == transport.Done || outcome == transport.Failed {
			w.endPull(p, outcome)
		}
		if outcome != transport.Waiting {
			return true
		}
	}
	if s.helping == nil {
		return false
	}
	if !s.memory.Help() {
		s.helping = nil
		w.tell(p, frame{header: wire.Header{Kind: kindHelped}})
	}
	return true
}

func (w *Worker) endPull(p *peer, outcome transport.Outcome) {
	r := p.single.pulls.pop()
	switch r.rare.moved += p.single.length; {
	case outcome == transport.Failed:
		w.sendCTS(r)
		w.endInbound(r)
	case r.rare.moved == r.wanted():
		w.answer(p, kindTaken, r.rare.ref, 0)
		w.endInbound(r)
	default:
		p.single.pulls.push(r)
	}
	if !p.single.pulls.empty() {
		w.beginPull(*p.single.pulls.front())
	}
}

// abandonPull fails the copy under way with a failed peer, and closes the link, as soon as the
// peer can no longer write into the buffer.
func (w *Worker) abandonPull(p *peer) {
	r, link, memory := p.single.pulls.pop(), p.first.link, p.single.memory
	link.CloseWrite()
	w.host.Later(memory.Abandon, func() {
		link.Close()
		w.failInbound(r)
	})
}
