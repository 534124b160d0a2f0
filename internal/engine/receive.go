package engine

import (
	"github.com/mpiwire/mpiwire/internal/cpu"
	"github.com/mpiwire/mpiwire/internal/match"
)

// Recv receives one message.
func (ep Endpoint) Recv(buf []byte, src, tag int) (Status, error) {
	e := ep.engine
	e.mu.Lock()
	if st := ep.receiveNow(buf, src, tag); st.Len >= 0 {
		e.mu.Unlock()
		return st, nil
	}
	st, err := e.finish(ep.startReceive(opReceive, buf, src, tag), "Recv")
	e.mu.Unlock()
	return st, err
}

// Irecv starts a receive.
func (ep Endpoint) Irecv(buf []byte, src, tag int) Request {
	e := ep.engine
	e.mu.Lock()
	h := e.handle(ep.startReceive(opReceive, buf, src, tag))
	e.mu.Unlock()
	return h
}

// pattern returns the key of the messages that fit. For ProcNull, the key means nothing.
func (g *Group) pattern(src, tag int) (key match.Key, err error) {
	switch {
	case uint(tag) <= match.MaxTag:
		key.Label = g.label(tag)
	case tag == AnyTag:
		key.Label, key.Wild = g.label(0), match.AnyTag
	default:
		return key, g.invalidTag(tag)
	}
	switch {
	case uint(src) < uint(g.size):
		key.Source = int32(g.JobRank(src))
	case src == AnySource:
		key.Wild |= match.AnySource
	case src != ProcNull:
		return key, g.invalidRank("source", src)
	}
	return key, g.refusal()
}

// startReceive starts a receive or either kind of probe.
func (ep Endpoint) startReceive(op operation, buf []byte, src, tag int) *request {
	e := ep.engine
	r := e.newRequest(op, ep.Group, buf, tag)
	var key match.Key
	if uint(src) < uint(ep.size) && uint(tag) <= match.MaxTag && !e.troubled && ep.ended == nil {
		key = match.Key{Label: ep.label(tag), Source: int32(ep.JobRank(src))}
	} else {
		var err error
		if key, err = ep.pattern(src, tag); err == nil && src == AnySource {
			err = ep.nextFailure()
		}
		if err != nil || src == ProcNull {
			e.fail(r, err)
			return r
		}
	}
	if !e.unexpected.Empty() {
		if found := e.unexpected.Find(key); found != nil {
			if op != opProbe {
				e.unexpected.Remove(found)
			}
			e.pair(r, found.Owner)
			return r
		}
	}
	if src != AnySource {
		r.peer = &e.peers[key.Source]
		if r.peer.gone != nil {
			r.orphanedUnder = ep.Context
			e.fail(r, ep.blame(r.peer, r.peer.gone))
			return r
		}
		if !r.peer.dialed {
			e.connect(r.peer)
		}
	}
	r.entry.Key = key
	e.queueOf(r).Push(&r.entry)
	if ep.Context != nil {
		e.bind(r, ep.Context)
	}
	return r
}

func (e *Engine) queueOf(r *request) *match.Receives[request] {
	if r.op == opProbe {
		return &e.probes
	}
	return &e.posted
}

// unpost takes a request out of its queue. The caller inherits the queue's hold.
func (e *Engine) unpost(r *request) {
	e.queueOf(r).Remove(&r.entry)
	if r.scope != nil {
		e.unbind(r)
	}
}

// withdraw ends a posted request with an error.
func (e *Engine) withdraw(r *request, err error) {
	e.unpost(r)
	e.fail(r, err)
}

// withdrawWhere ends each posted request for which verdict gives an error.
func (e *Engine) withdrawWhere(verdict func(*request) error) {
	for _, queue := range []*match.Receives[request]{&e.posted, &e.probes} {
		for r := range queue.All() {
			if err := verdict(r); err != nil {
				e.withdraw(r, err)
			}
		}
	}
}

// arrive gives a whole envelope to the earliest receive that fits, or holds it.
func (e *Engine) arrive(m *message) {
	key := m.entry.Key
	if found := e.posted.Find(key); found != nil {
		e.unpost(found.Owner)
		e.pair(found.Owner, m)
		return
	}
	if len(e.ended) > 0 && e.ended[key.Context()] != nil {
		e.refuseEnded(m)
		return
	}
	for found := e.probes.Find(key); found != nil; found = e.probes.Find(key) {
		e.unpost(found.Owner)
		e.pair(found.Owner, m)
	}
	switch {
	case e.leaving != nil:
		e.unexpected.Push(&m.entry)
		e.refuseAtFinalize(m)
	case e.expects(key.Context()):
		e.unexpected.Push(&m.entry)
	default:
		e.drop(m)
	}
}

// pair does with a message what the request is for, and takes over the caller's hold.
func (e *Engine) pair(r *request, m *message) {
	r.peer, r.tag, r.size = m.from, m.entry.Key.Tag(), m.size
	switch {
	case r.op == opProbe:
	case !r.receives(m.size):
		r.op, r.message = opMprobe, m
		e.returnCharge(m) // its memory is now the program's, as a receive's buffer is
		e.claimed.Push(&m.entry)
	case m.kind == kindOffer:
		r.op, r.ref, r.address = opReceive, m.ref, m.address
		e.freeMessage(m)
		e.fetch(r)
	default:
		cpu.Copy(r.buf, m.data)
		if m.kind == kindSync {
			e.answer(m.from, kindTaken, m.ref, 0)
		}
		e.freeMessage(m)
	}
	e.release(r)
}

// refuse drops a message that nobody will receive, and tells a sender that waits.
func (e *Engine) refuse(m *message, why uint64) {
	if m.kind != kindEager {
		e.answer(m.from, kindRefuse, m.ref, why)
	}
	e.freeMessage(m)
}
