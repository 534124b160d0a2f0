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

// Send starts a send. It returns nil if that is complete at once, as it is when the link has room.
func (g *Group) Send(buf []byte, dst, tag int, mode Mode) *Request {
	if uint(dst) >= uint(g.size) || uint(tag) > match.MaxTag || g.refusal() != nil {
		return g.refuseSend(len(buf), dst, tag)
	}
	w, p, cost := g.worker, g.peer(dst), charge(len(buf))
	if p.state >= left {
		return g.refuseSend(len(buf), dst, tag)
	}
	p.traffic.sent(len(buf))
	sync := mode == Synchronous || g.alwaysSync
	if len(buf) > p.EagerLimit || cost > p.credit {
		return w.sendRTS(g.newSend(p, buf, tag, sync))
	}
	p.credit -= cost

	var r *Request
	h := wire.Header{Kind: kindEager, Len: uint32(len(buf)), Arg: g.label(tag)}
	if sync {
		r = g.newSend(p, buf, tag, true)
		h.Kind, h.Ref = kindSync, p.refs.add(r)
	}
	taken, status, more := 0, transport.NoRoom, false
	if p.direct != nil {
		transport.RaceRelease()
		more = mode == Gatherable && w.gathers(p)
		taken, status = p.direct.Write(h, buf, more)
	} else if p == w.self {
		status = transport.Sent
		_ = w.deliver(p, h, buf, w.posted.Find(match.Key{Label: h.Arg, Source: p.rank})) // it has the credit
	}
	if status == transport.Sent {
		if r != nil {
			w.release(r)
		}
		return r
	}

	if r == nil {
		r = g.newSend(p, buf, tag, false)
	}
	if status == transport.NoRoom {
		w.enqueue(p, frame{header: h, request: r})
	} else if p.first.started(buf[taken:], r); taken < len(buf) || !more {
		w.markBusy(p) // a frame that is only gathered waits for Flush
	}
	return r
}

// gathers counts an Isend, and reports whether it may wait for others to join it.
// The first few after a Flush may not, since a lone message should leave at once.
func (w *Worker) gathers(p *peer) bool {
	if p.epoch != w.epoch {
		p.epoch, p.burst = w.epoch, 0
	}
	if p.burst++; p.burst == p.GatherAfter+1 {
		w.startGathering(p)
	}
	return p.burst > p.GatherAfter
}

func (w *Worker) startGathering(p *peer) {
	w.gathering = append(w.gathering, p)
	w.host.OutputWaits()
}

func (g *Group) newSend(p *peer, buf []byte, tag int, sync bool) *Request {
	r := g.newRequest(OpSend, buf, tag)
	r.peer, r.size, r.sync, r.heldBack = p, len(buf), sync, false
	return r
}

// SendParts is Send for the message that the parts make together. It may change the slice.
func (g *Group) SendParts(parts [][]byte, size, dst, tag int) *Request {
	if g.checkSend(dst, tag) != nil || dst == ProcNull || g.peer(dst).state >= left {
		return g.refuseSend(size, dst, tag)
	}
	r := g.newSend(g.peer(dst), nil, tag, g.alwaysSync)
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
		r.peer = g.peer(dst)
		err = g.blame(r.peer, r.peer.absence())
	}
	g.worker.fail(r, err)
	return r
}
