package proto

import (
	"cmp"

	"github.com/mpiwire/mpiwire/internal/cpu"
	"github.com/mpiwire/mpiwire/internal/match"
)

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

// CheckSendrecv returns the error of a bad argument, for which neither half may start.
func (g *Group) CheckSendrecv(dst, sendTag, src, recvTag int) error {
	if uint(dst) < uint(g.size) && uint(src) < uint(g.size) && uint(sendTag) <= match.MaxTag && (uint(recvTag) <= match.MaxTag || recvTag == AnyTag) {
		return nil
	}
	_, err := g.pattern(src, recvTag)
	err = cmp.Or(g.checkSend(dst, sendTag), err)
	g.noteReported(err)
	return err
}

// Post starts a receive or either kind of probe.
func (g *Group) Post(op Op, buf []byte, src, tag int) *Request {
	w, r := g.worker, g.newRequest(op, buf, tag)
	var key match.Key
	if uint(src) < uint(g.size) && uint(tag) <= match.MaxTag && g.refusal() == nil {
		key = match.Key{Label: g.label(tag), Source: int32(g.JobRank(src))}
	} else {
		var err error
		if key, err = g.pattern(src, tag); err == nil && src == AnySource && g.failuresSeen < len(w.failed) {
			err = g.nextFailure()
		}
		if err != nil || src == ProcNull {
			w.fail(r, err)
			return r
		}
	}
	if !w.unexpected.Empty() {
		if found := w.unexpected.Find(key); found != nil {
			if op != OpProbe {
				w.unexpected.Remove(found)
			}
			w.pair(r, found.Owner)
			return r
		}
	}
	if src != AnySource {
		p := &w.peers[key.Source]
		if r.peer = p; p.state >= left {
			w.fail(r, g.blame(p, p.absence()))
			return r
		} else if p.state == unlinked {
			w.connect(p)
		}
	}
	r.entry.Key = key
	w.queueOf(r).Push(&r.entry)
	return r
}

func (w *Worker) queueOf(r *Request) *match.Receives[Request] {
	if r.op == OpProbe {
		return &w.probes
	}
	return &w.posted
}

// unpost takes a request out of its queue. The caller inherits the queue's hold.
func (w *Worker) unpost(r *Request) { w.queueOf(r).Remove(&r.entry) }

// withdraw ends a posted request with an error.
func (w *Worker) withdraw(r *Request, err error) {
	w.unpost(r)
	w.fail(r, err)
}

// withdrawWhere ends each posted request for which verdict gives an error.
func (w *Worker) withdrawWhere(verdict func(*Request) error) {
	for _, queue := range []*match.Receives[Request]{&w.posted, &w.probes} {
		for r := range queue.All() {
			if err := verdict(r); err != nil {
				w.withdraw(r, err)
			}
		}
	}
}

// arrive gives a whole envelope to the earliest receive that fits, or holds it.
func (w *Worker) arrive(m *Message) {
	key := m.entry.Key
	if found := w.posted.Find(key); found != nil {
		w.unpost(found.Owner)
		w.pair(found.Owner, m)
		return
	}
	if len(w.ended) > 0 && w.ended[key.Context()] != nil {
		w.refuseEnded(m)
		return
	}
	for found := w.probes.Find(key); found != nil; found = w.probes.Find(key) {
		w.unpost(found.Owner)
		w.pair(found.Owner, m)
	}
	switch {
	case w.leaving != nil:
		w.unexpected.Push(&m.entry)
		w.refuseAtFinalize(m)
	case w.expects(key.Context()):
		w.unexpected.Push(&m.entry)
	default:
		w.drop(m)
	}
}

// pair does with a message what the request is for, and takes over the caller's hold.
func (w *Worker) pair(r *Request, m *Message) {
	r.peer, r.tag, r.size = m.from, m.entry.Key.Tag(), m.size
	switch {
	case r.op == OpProbe:
	case !r.receives(m.size):
		r.op, r.extra().message = OpMprobe, m
		w.returnCharge(m) // its memory is now the program's, as a receive's buffer is
		w.claimed.Push(&m.entry)
	case m.kind == kindRTS:
		r.op, r.extra().ref, r.extra().address = OpReceive, m.ref, m.address
		w.freeMessage(m)
		w.fetch(r)
	default:
		r.op = OpReceive
		cpu.Copy(r.buf, m.data)
		if m.kind == kindSync {
			w.answer(m.from, kindTaken, m.ref, 0)
		}
		w.freeMessage(m)
	}
	w.release(r)
}

// refuse drops a message that nobody will receive, and tells a sender that waits.
func (w *Worker) refuse(m *Message, why uint64) {
	if m.kind != kindEager {
		w.answer(m.from, kindRefuse, m.ref, why)
	}
	w.freeMessage(m)
}

// TakeMessage returns the message that a complete Mprobe has claimed, or nil.
func (r *Request) TakeMessage() (m *Message) {
	if r.rare != nil {
		m, r.rare.message = r.rare.message, nil
	}
	return m
}

// ReceiveClaimed starts to receive a message that an Mprobe has claimed.
func (g *Group) ReceiveClaimed(m *Message, buf []byte) *Request {
	g.worker.claimed.Remove(&m.entry)
	r := g.newRequest(OpReceive, buf, 0)
	g.worker.pair(r, m)
	return r
}

// DropClaimed releases a claimed message that the program has lost hold of.
func (w *Worker) DropClaimed(m *Message) {
	if w.leaving == nil {
		w.claimed.Remove(&m.entry)
		w.drop(m)
	}
}
