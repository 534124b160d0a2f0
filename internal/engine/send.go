package engine

import (
	"github.com/valyala/bytebufferpool"

	"github.com/mpiwire/mpiwire/internal/match"
	"github.com/mpiwire/mpiwire/internal/wire"
	"github.com/mpiwire/mpiwire/shmq"
)

// Send returns when buf may be reused, and with sync, only after the message has been matched.
func (g *Group) Send(buf []byte, dst, tag int, sync bool) error {
	e := g.engine
	e.mu.Lock()
	if !sync && g.sendNow(buf, dst, tag) {
		e.mu.Unlock()
		return nil
	}
	r, call := g.startSend(buf, dst, tag, sync, false), "Send"
	if sync {
		call = "Ssend"
		e.glanceForAnswer(r)
	}
	_, err := e.finish(r, call)
	e.mu.Unlock()
	return err
}

// SendParts is Send for the message that the parts make together. It may change the slice.
func (g *Group) SendParts(parts [][]byte, size, dst, tag int) error {
	if len(parts) == 1 {
		return g.Send(parts[0], dst, tag, false)
	}
	if size <= socketEagerLimit {
		joined := bytebufferpool.Get()
		defer bytebufferpool.Put(joined)
		for _, part := range parts {
			joined.B = append(joined.B, part...)
		}
		return g.Send(joined.B, dst, tag, false)
	}
	e := g.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	r := g.newSend(nil, size, dst, tag, false)
	if r.holds > 0 {
		r.parts = parts
		e.offer(r, g.label(tag))
	}
	_, err := e.finish(r, "Send")
	r.parts = nil
	return err
}

// Isend starts a send.
func (g *Group) Isend(buf []byte, dst, tag int, sync bool) Request {
	e := g.engine
	e.mu.Lock()
	var r *request
	if !sync && g.sendNow(buf, dst, tag) {
		r = e.newRequest(opSend, g, nil, tag)
		r.holds = 0
	} else {
		r = g.startSend(buf, dst, tag, sync, true)
	}
	h := e.handle(r)
	e.mu.Unlock()
	return h
}

// StartSend is Isend for a caller that needs no handle on a send that is complete at once.
func (g *Group) StartSend(buf []byte, dst, tag int) (h Request, pending bool) {
	e := g.engine
	e.mu.Lock()
	if pending = !g.sendNow(buf, dst, tag); pending {
		h = e.handle(g.startSend(buf, dst, tag, false, true))
	}
	e.mu.Unlock()
	return h, pending
}

// newSend returns a request that has failed already if the send cannot start.
func (g *Group) newSend(buf []byte, size, dst, tag int, sync bool) *request {
	e := g.engine
	r := e.newRequest(opSend, g, buf, tag)
	if uint(dst) >= uint(g.size) || uint(tag) > match.MaxTag || g.refusal() != nil {
		e.fail(r, g.sendFault(dst, tag))
		return r
	}
	p := g.peer(dst)
	r.sync, r.held = sync || e.config.Sync && !g.carriesCollectives(), false
	if r.peer, r.size = p, size; p.gone != nil {
		e.fail(r, g.blame(p, p.gone))
		return r
	}
	p.traffic.sent(size)
	return r
}

func (g *Group) startSend(buf []byte, dst, tag int, sync, mayGather bool) *request {
	e, r := g.engine, g.newSend(buf, len(buf), dst, tag, sync)
	if r.holds == 0 {
		return r
	}
	p := r.peer
	cost := charge(len(buf))
	h := wire.Header{Kind: kindEager, Len: uint32(len(buf)), Arg: g.label(tag)}
	if len(buf) > p.eagerLimit || cost > p.credit {
		e.offer(r, h.Arg)
		return r
	}
	p.credit -= cost
	if r.sync {
		h.Kind, h.Ref = kindSync, p.refs.add(r)
	}
	if p == e.self {
		e.sendToSelf(r, h)
	} else {
		e.emit(p, h, r, mayGather && e.gathers(p))
	}
	return r
}

// sendFault returns why a send is refused. It is nil for a good send to ProcNull.
func (g *Group) sendFault(dst, tag int) error {
	switch {
	case g.refusal() != nil:
		return g.refusal()
	case uint(tag) > match.MaxTag:
		return g.invalidTag(tag)
	case dst != ProcNull:
		return g.invalidRank("destination", dst)
	}
	return nil
}

// offer sends the envelope alone. The bytes follow when it has been matched.
func (e *Engine) offer(r *request, label uint64) {
	p := r.peer
	r.held = r.size <= p.eagerLimit && !r.sync
	h := wire.Header{Kind: kindOffer, Ref: p.refs.add(r), Arg: label}
	if p == e.self {
		e.sendToSelf(r, h)
		return
	}
	var address uint64
	if e.config.Shared[p.rank] && len(r.buf) >= e.singleCopyFrom {
		address = shmq.Address(r.buf)
	}
	e.connect(p)
	e.tell(p, frame{header: h, note: makeNote(uint64(r.size), address)})
	e.release(r)
}

// sendToSelf is the link that a rank has with itself: the envelope arrives at once.
func (e *Engine) sendToSelf(r *request, h wire.Header) {
	e.self.traffic.received(r.size)
	m := e.newMessage(e.self, h, r.size)
	copy(m.data, r.buf)
	e.arrive(m)
	e.release(r)
}

// Sendrecv sends and receives at once, and returns the first error.
func (ep Endpoint) Sendrecv(send []byte, dst, sendTag int, recv []byte, src, recvTag int) (Status, error) {
	e := ep.engine
	e.mu.Lock()
	st, err := Status{}, error(nil)
	switch {
	case uint(src) < uint(ep.size) && (uint(recvTag) <= match.MaxTag || recvTag == AnyTag) && ep.sendNow(send, dst, sendTag):
		if st = ep.receiveNow(recv, src, recvTag); st.Len < 0 {
			st, err = e.finish(ep.startReceive(opReceive, recv, src, recvTag), "Sendrecv")
		}
	case dst != ProcNull && src != ProcNull && Overlap(send, recv):
		e.mu.Unlock()
		copied := bytebufferpool.Get()
		defer bytebufferpool.Put(copied)
		copied.Set(send)
		return ep.Sendrecv(copied.B, dst, sendTag, recv, src, recvTag)
	default:
		st, err = ep.sendAndReceive(send, dst, sendTag, recv, src, recvTag)
	}
	e.mu.Unlock()
	return st, err
}

// Overlap reports whether two buffers have a byte in common.
func Overlap(a, b []byte) bool {
	return len(a) > 0 && len(b) > 0 && shmq.Address(a) < shmq.Address(b)+uint64(len(b)) && shmq.Address(b) < shmq.Address(a)+uint64(len(a))
}

func (ep Endpoint) sendAndReceive(send []byte, dst, sendTag int, recv []byte, src, recvTag int) (Status, error) {
	e := ep.engine
	// With a bad argument, neither half starts.
	if uint(dst) >= uint(ep.size) || uint(sendTag) > match.MaxTag {
		if err := ep.sendFault(dst, sendTag); err != nil {
			return Status{}, err
		}
	}
	if _, err := ep.pattern(src, recvTag); err != nil {
		ep.noteReported(err)
		return Status{}, err
	}
	out := ep.startSend(send, dst, sendTag, false, false)
	in := ep.startReceive(opReceive, recv, src, recvTag)
	_, sendErr := e.finish(out, "Sendrecv")
	if sendErr != nil && in.entry.Queued() {
		e.withdraw(in, sendErr)
	}
	st, err := e.finish(in, "Sendrecv")
	if sendErr != nil {
		return st, sendErr
	}
	return st, err
}
