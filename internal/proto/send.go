package proto

import (
	"github.com/mpiwire/mpiwire/internal/match"
	"github.com/mpiwire/mpiwire/internal/transport"
	"github.com/mpiwire/mpiwire/internal/wire"
)

// Mode says what a send's caller needs.
type Mode uint8

// The modes.
const (
	Standard    Mode = iota
	Synchronous      // it is complete only once it has been matched
	Gatherable       // it may wait for the next Flush, to leave together with others
)

// Send starts a send. It returns nil if that is complete at once, as a small one usually is.
func (g *Group) Send(buf []byte, dst, tag int, mode Mode) *Request {
	if uint(dst) >= uint(len(g.peers)) || uint(tag) > match.MaxTag || !g.isOpen() {
		return g.sendIfAllowed(buf, dst, tag, mode)
	}
	p, cost := g.peers[dst], charge(len(buf))
	if p.direct == nil || len(buf) > p.EagerLimit || cost > p.credit || mode == Synchronous || g.alwaysSync {
		return g.sendWithRequest(buf, dst, tag, mode)
	}
	p.credit -= cost
	p.traffic.sent(len(buf))
	more := mode == Gatherable && p.gathers(g.worker)
	transport.RaceRelease()
	taken, status := p.direct.Write(wire.Header{Kind: kindEager, Len: uint32(len(buf)), Arg: g.label(tag)}, buf, more)
	if status == transport.Sent {
		return nil
	}

	r := g.newSend(p, buf, tag, false)
	if status == transport.NoRoom {
		g.worker.enqueue(p, r.eagerFrame())
	} else if p.first.started(buf[taken:], r); taken < len(buf) || !more {
		g.worker.markBusy(p) // a frame that is only gathered waits for Flush
	}
	return r
}

func (g *Group) sendIfAllowed(buf []byte, dst, tag int, mode Mode) *Request {
	if g.checkSend(dst, tag) != nil || dst == ProcNull {
		return g.refuseSend(len(buf), dst, tag)
	}
	return g.Send(buf, dst, tag, mode)
}

// sendWithRequest is for a send that cannot be complete at once: it needs an answer, or has frames before it.
func (g *Group) sendWithRequest(buf []byte, dst, tag int, mode Mode) *Request {
	w, p, cost := g.worker, g.peers[dst], charge(len(buf))
	if p.state >= left {
		return g.refuseSend(len(buf), dst, tag)
	}
	p.traffic.sent(len(buf))
	r := g.newSend(p, buf, tag, mode == Synchronous || g.alwaysSync)
	if len(buf) > p.EagerLimit || cost > p.credit {
		return w.sendRTS(r)
	}
	p.credit -= cost
	f := r.eagerFrame()
	if r.sync {
		f.header.Kind, f.header.Ref = kindSync, p.refs.add(r)
	}
	if p == w.self {
		if w.deliver(p, f.header, buf, nil) == leftInLink {
			w.keepUnexpected(p, f.header, buf) // it has the credit
		}
		w.release(r)
	} else {
		w.emit(p, &f)
	}
	return r
}

func (r *Request) eagerFrame() frame {
	return frame{header: wire.Header{Kind: kindEager, Len: uint32(len(r.buf)), Arg: r.group.label(int(r.tag))}, request: r}
}

// gathers counts an Isend, and reports whether it may wait for others to join it.
// The first few after a Flush may not, since a lone message should leave at once.
func (p *peer) gathers(w *Worker) bool { return p.gathering || w.countIsend(p) }

func (w *Worker) countIsend(p *peer) bool {
	if p.epoch != w.epoch {
		p.epoch, p.burst = w.epoch, 0
	}
	if p.burst++; p.burst > p.GatherAfter {
		p.gathering, w.gathering = true, append(w.gathering, p)
		w.host.OutputWaits()
	}
	return p.gathering
}

func (g *Group) newSend(p *peer, buf []byte, tag int, sync bool) *Request {
	r := g.newRequest(OpSend, buf, tag)
	r.peer, r.size, r.sync, r.heldBack = p, len(buf), sync, false
	return r
}

// SendParts is Send for the message that the parts make together. It may change the slice.
func (g *Group) SendParts(parts [][]byte, size, dst, tag int) *Request {
	if g.checkSend(dst, tag) != nil || dst == ProcNull || g.peers[dst].state >= left {
		return g.refuseSend(size, dst, tag)
	}
	r := g.newSend(g.peers[dst], nil, tag, g.alwaysSync)
	r.size, r.extra().parts = size, parts
	r.peer.traffic.sent(size)
	return g.worker.sendRTS(r)
}

// checkSend returns why a send is refused before it has a peer, or nil.
func (g *Group) checkSend(dst, tag int) error {
	switch {
	case g.refusal() != nil:
		return g.refusal()
	case uint(tag) > match.MaxTag:
		return g.invalidTag(tag)
	case uint(dst) >= uint(g.size) && dst != ProcNull:
		return g.invalidRank("destination", dst)
	}
	return nil
}

// refuseSend returns a request that has failed, or nil for a good send to ProcNull.
func (g *Group) refuseSend(size, dst, tag int) *Request {
	err := g.checkSend(dst, tag)
	if err == nil && dst == ProcNull {
		return nil
	}
	r := g.newSend(nil, nil, tag, false)
	if r.size = size; err == nil {
		r.peer = g.peers[dst]
		err = g.blame(r.peer, r.peer.absence())
	}
	g.worker.fail(r, err)
	return r
}
