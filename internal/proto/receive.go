package proto

import (
	"cmp"

	"github.com/mpiwire/mpiwire/internal/cpu"
	"github.com/mpiwire/mpiwire/internal/match"
	"github.com/mpiwire/mpiwire/internal/transport"
)

func (g *Group) checkReceive(src, tag int) error {
	switch {
	case uint(tag) > match.MaxTag && tag != AnyTag:
		return g.invalidTag(tag)
	case uint(src) >= uint(g.size) && src != AnySource && src != ProcNull:
		return g.invalidRank("source", src)
	}
	return g.refusal()
}

// AreRanksAndTags reports whether CheckSendrecv would have nothing to say of the arguments.
func (g *Group) AreRanksAndTags(dst, sendTag, src, recvTag int) bool {
	return max(uint(dst), uint(src)) < uint(g.size) && uint(sendTag) <= match.MaxTag && (uint(recvTag) <= match.MaxTag || recvTag == AnyTag)
}

// CheckSendrecv returns the error of a bad argument, for which neither half may start.
func (g *Group) CheckSendrecv(dst, sendTag, src, recvTag int) error {
	err := cmp.Or(g.checkSend(dst, sendTag), g.checkReceive(src, recvTag))
	g.noteReported(err)
	return err
}

// Expect gives a blocking receive the worker's own request, which is never queued: as nothing else
// can be posted meanwhile, it stands behind all that has been. TryReceive may follow, with no other
// call between. Expect reports false if the receive needs Post: it is not plain, or its message is waiting.
func (g *Group) Expect(src, tag int) bool {
	w := g.worker
	r := &w.blocking
	return g.describe(r, src, tag) && (w.unexpected.Empty() || w.unexpected.Find(r.entry.Key) == nil)
}

// TryReceive delivers a lane's next frame if that is an eager message, and reports whether it has
// completed the expected receive. If not, that receive has had no effect.
func (g *Group) TryReceive(l *Lane, buf []byte) (st Status, ok bool) {
	w := g.worker
	r := &w.blocking
	if r.holds, r.buf = 1, buf; !l.in.open {
		if h, payload, arrived := l.link.Peek(); arrived && isEager(h.Kind) {
			transport.RaceAcquire()
			w.deliver(l.peer, h, payload, r)
		}
	}
	if r.buf = nil; r.holds > 0 {
		return Status{}, false
	}
	return Status{g.sourceOf(r), int(r.tag), r.size}, true
}

// TryProbe is TryReceive for a probe of one source. It leaves the message in the link, from
// where its receive can take it with one copy.
func (g *Group) TryProbe(l *Lane) (st Status, ok bool) {
	if l.in.open {
		return st, false
	}
	w := g.worker
	h, _, arrived := l.link.Peek()
	key := match.Key{Label: h.Arg, Source: l.peer.rank}
	if !arrived || !isEager(h.Kind) || !w.blocking.entry.Key.Fits(key) || !w.posted.Empty() && w.posted.Find(key) != nil {
		return st, false
	}
	transport.RaceAcquire()
	return Status{int(w.blocking.source), key.Tag(), int(h.Len)}, true
}

// describe fills in what a receive asks for, and reports whether it is plain: its arguments are
// valid, and its source is linked, or is AnySource with no failure to report.
func (g *Group) describe(r *Request, src, tag int) bool {
	key := &r.entry.Key
	r.tag, r.source, key.Label, key.Wild = int32(tag), int32(src), g.label(tag), 0
	if uint(tag) > match.MaxTag {
		if key.Label, key.Wild = g.label(0), match.AnyTag; tag != AnyTag {
			return false
		}
	}
	if uint(src) < uint(len(g.peers)) {
		p := g.peers[src]
		r.peer, key.Source = p, p.rank
		return p.state == linked && g.isOpen()
	}
	r.peer, key.Source, key.Wild = nil, 0, key.Wild|match.AnySource
	return src == AnySource && g.failuresSeen == len(g.worker.failed) && g.isOpen()
}

// Post starts a receive or either kind of probe.
func (g *Group) Post(op Op, buf []byte, src, tag int) *Request {
	w := g.worker
	if w.spareRequests == nil {
		w.restock()
	}
	r := w.takeSpare()
	r.holds, r.op, r.group, r.buf = 1, op, g, buf
	if plain := g.describe(r, src, tag); plain && w.unexpected.Empty() || r.mayQueue(src, tag, plain) {
		w.queueOf(r).Push(&r.entry)
	}
	return r
}

// mayQueue reports false if it has ended the request: with an error, for ProcNull, or with a message that was waiting.
func (r *Request) mayQueue(src, tag int, plain bool) bool {
	g, w := r.group, r.group.worker
	if !plain {
		err := g.checkReceive(src, tag)
		if err == nil && src == AnySource {
			err = g.nextFailure()
		}
		if err != nil || src == ProcNull {
			r.peer, r.size = nil, 0
			w.fail(r, err)
			return false
		}
	}
	if found := w.unexpected.Find(r.entry.Key); found != nil {
		if r.op != OpProbe {
			w.unexpected.Remove(found)
		}
		w.pair(r, found.Owner)
		return false
	}
	if p := r.peer; p != nil && p.state >= left {
		w.fail(r, g.blame(p, p.absence()))
		return false
	} else if p != nil {
		w.connect(p)
	}
	return true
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
	r.size = 0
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

// arrive gives a whole envelope to the earliest receive that fits, or holds it. It reports whether
// any receive or probe has fitted.
func (w *Worker) arrive(m *Message) (fitted bool) {
	key := m.entry.Key
	if found := w.posted.Find(key); found != nil {
		w.unpost(found.Owner)
		w.pair(found.Owner, m)
		return true
	}
	if len(w.ended) > 0 && w.ended[key.Context()] != nil {
		w.refuseEnded(m)
		return false
	}
	for found := w.probes.Find(key); found != nil; found = w.probes.Find(key) {
		w.unpost(found.Owner)
		w.pair(found.Owner, m)
		fitted = true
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
	return fitted
}

// pair does with a message what the request is for, and takes over the caller's hold.
func (w *Worker) pair(r *Request, m *Message) {
	r.peer, r.tag, r.size = m.from, int32(m.entry.Key.Tag()), m.size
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
