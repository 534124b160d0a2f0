package engine

import (
	"github.com/mpiwire/mpiwire/internal/match"
	"github.com/mpiwire/mpiwire/internal/wire"
)

// Between two ranks of one host, a small message takes less time in the ring than in our own
// function calls. These shortcuts serve the ordinary case, in which nothing is queued and
// nothing has gone wrong. Each does all or nothing, and leaves every other case to the full path.

// glances is how often a receive looks at its ring, a PAUSE apart, before it is posted.
const glances = 40

// sendNow puts an eager message straight into its ring, with no request.
func (g *Group) sendNow(buf []byte, dst, tag int) bool {
	e := g.engine
	if uint(dst) >= uint(g.size) || uint(tag) > match.MaxTag || e.troubled || g.ended != nil || e.config.Sync {
		return false
	}
	p, cost := g.peer(dst), charge(len(buf))
	if p.ring == nil || len(e.busy) > 0 || len(buf) > p.eagerLimit || cost > p.credit {
		return false
	}
	raceRelease()
	if !p.ring.Put(wire.Header{Kind: kindEager, Len: uint32(len(buf)), Arg: g.label(tag)}, buf) {
		return false
	}
	p.credit -= cost
	p.traffic.sent(len(buf))
	p.ring.Flush()
	return true
}

// mayGlance reports whether the caller may read a peer's ring without being the poller.
// That counts as a pass, so it gives way now and then to one that looks at every link.
func (e *Engine) mayGlance(p *peer) bool {
	e.pollDebt++
	return p.ring != nil && !e.troubled && !e.polling && !e.watching && e.pollDebt < pollEvery && len(e.busy) == 0 && !p.first.in.open
}

// receiveNow takes a whole message straight from its ring, with no request. For AnySource, there
// must be only one ring. If that fails, the status has a negative length.
func (g *Group) receiveNow(buf []byte, src, tag int) Status {
	e := g.engine
	var p *peer
	if uint(src) < uint(g.size) {
		p = g.peer(src)
	} else if src == AnySource && len(e.rings) == 1 {
		p = e.rings[0].peer
	}
	var wild uint64
	if tag == AnyTag {
		tag, wild = 0, match.MaxTag
	}
	if p == nil || !e.mayGlance(p) || uint(tag) > match.MaxTag || g.ended != nil || !e.posted.Empty() {
		return Status{Len: -1}
	}
	if !e.unexpected.Empty() && (wild != 0 || src == AnySource || e.unexpected.Find(match.Key{Label: g.label(tag), Source: p.rank}) != nil) {
		return Status{Len: -1}
	}
	e.epoch++
	if !p.ring.Await(e.crowd.looks(glances)) {
		return Status{Len: -1}
	}
	label, _, n := p.ring.Take(kindEager, g.label(tag), wild, buf)
	if n < 0 {
		var ref uint32
		if label, ref, n = p.ring.Take(kindSync, g.label(tag), wild, buf); n >= 0 {
			e.answer(p, kindTaken, ref, 0)
		}
	}
	if n >= 0 {
		raceAcquire()
		p.traffic.received(n)
		e.repay(p, charge(n))
		if src == AnySource {
			src = g.place(p.rank)
		}
	}
	return Status{src, int(label & match.MaxTag), n}
}

// glanceForAnswer gives the answer to a synchronous send a moment to come, before it needs a waiter.
func (e *Engine) glanceForAnswer(r *request) {
	p := r.peer
	if r.holds == 0 || !e.mayGlance(p) || !p.ring.Await(e.crowd.looks(glances)) {
		return
	}
	if _, ref, n := p.ring.Take(kindTaken, 0, 0, nil); n == 0 {
		raceAcquire()
		if err := e.answered(p, wire.Header{Kind: kindTaken, Ref: ref}, nil); err != nil {
			e.failPeer(p, err)
		}
	}
}

// takePosted completes receives from a ring for as long as its next message has one posted,
// and reports whether there were any.
func (e *Engine) takePosted(l *lane, w *waiter) bool {
	p, ring := l.peer, l.ring
	taken, bytes, charged := 0, 0, 0
	for taken < ringBatch && (w == nil || w.pending > 0 || taken == 0) {
		label, ok := ring.Peek()
		key := match.Key{Label: label, Source: p.rank}
		found := e.posted.Head()
		if ok && found != nil && found.Key != key {
			found = e.posted.Find(key)
		}
		if !ok || found == nil || found.Owner.op == opMprobe {
			break
		}
		r := found.Owner
		_, _, n := ring.Take(kindEager, label, 0, r.buf)
		if n < 0 {
			break
		}
		e.posted.Remove(found)
		if r.scope != nil {
			e.unbind(r)
		}
		r.op, r.peer, r.tag, r.size = opReceive, p, key.Tag(), n
		raceAcquire()
		if w != nil && r.waiter == w && r.done == nil && r.set == nil {
			r.holds = 0 // the poller's own: nobody to wake
			w.pending--
		} else {
			e.release(r)
		}
		taken, bytes, charged = taken+1, bytes+n, charged+charge(n)
	}
	if taken == 0 {
		return false
	}
	p.traffic.MessagesReceived += uint64(taken)
	p.traffic.BytesReceived += uint64(bytes)
	e.frames, e.latest = e.frames+1, p
	e.repay(p, charged)
	return true
}
