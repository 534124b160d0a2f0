package progress

import (
	"runtime"

	"github.com/mpiwire/mpiwire/internal/proto"
)

// Message is the caller's handle on a message that has been taken out of the queue.
type Message struct {
	engine *Engine
	group  *proto.Group
	m      *proto.Message // nil for ProcNull's
	serial uint64
	claim  *claim // nil if the library itself is about to receive it
}

// claim lets the collector tell that the program has abandoned a Message: only Messages lead to one
// that is in use. Making one is slow, so they are used again.
type claim struct {
	ticket *ticket
	next   *claim // among the spare ones
}

// ticket is what a claim's cleanup gets. It is empty while the claim is spare, and so keeps nothing alive.
type ticket struct {
	engine *Engine
	m      *proto.Message
}

func (e *Engine) newClaim(m *proto.Message) *claim {
	c := e.spareClaims
	if c == nil {
		c = &claim{ticket: new(ticket)}
		runtime.AddCleanup(c, (*ticket).abandon, c.ticket)
	}
	e.spareClaims, c.next, *c.ticket = c.next, nil, ticket{e, m}
	return c
}

func (t *ticket) abandon() {
	if e := t.engine; e != nil {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.worker.DropClaimed(t.m)
	}
}

// Probe waits for a message that fits, and leaves it in the queue.
func (c *Comm) Probe(src, tag int) (proto.Status, error) {
	e := c.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	if l := c.expectProbe(proto.OpProbe, src, tag); l != nil && l.ring.Await(e.crowd.looks(briefLooks)) {
		if st, ok := c.group.TryProbe(l.lane); ok {
			return st, nil
		}
	}
	return e.finish(c.group.Post(proto.OpProbe, nil, src, tag), c.Context, "Probe")
}

// expectProbe is expect for a probe that may leave its message in the ring. With AnySource it may
// not, since the receive that follows could find another ring's message first.
func (c *Comm) expectProbe(op proto.Op, src, tag int) *link {
	if op == proto.OpProbe && src != proto.AnySource {
		return c.expect(src, tag)
	}
	c.engine.beginCall()
	return nil
}

// Iprobe is Probe without the wait.
func (c *Comm) Iprobe(src, tag int) (proto.Status, bool, error) {
	_, st, found, err := c.probeOnce(proto.OpProbe, src, tag)
	return st, found, err
}

// Improbe is Mprobe without the wait.
func (c *Comm) Improbe(src, tag int) (Message, proto.Status, bool, error) {
	return c.probeOnce(proto.OpMprobe, src, tag)
}

func (c *Comm) probeOnce(op proto.Op, src, tag int) (h Message, st proto.Status, found bool, err error) {
	e := c.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	if l := c.expectProbe(op, src, tag); l != nil && e.look(l) {
		if st, ok := c.group.TryProbe(l.lane); ok {
			return h, st, true, nil
		}
	}
	r := c.group.Post(op, nil, src, tag)
	if !r.Complete() {
		e.pollOnce(r.Peer())
	}
	if found = r.Complete(); !found {
		if c.Context != nil && c.Context.Err() != nil {
			e.cancelFor(r, c.Context)
		} else {
			e.worker.Cancel(r, nil)
		}
	}
	if st, err = e.collect(r); !found || err != nil {
		return Message{}, proto.Status{}, false, err
	}
	if op == proto.OpMprobe {
		h = c.claimed(r)
	}
	return h, st, true, nil
}

// Mprobe waits for a message that fits, and takes it out of the queue.
func (c *Comm) Mprobe(src, tag int) (Message, proto.Status, error) {
	e := c.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	r := c.group.Post(proto.OpMprobe, nil, src, tag)
	st, err := e.finish(r, c.Context, "Mprobe")
	if err != nil {
		return Message{}, st, err
	}
	return c.claimed(r), st, nil
}

// claimed returns the message of a request that has just been collected, under the same hold of the lock.
func (c *Comm) claimed(r *proto.Request) Message {
	h := Message{engine: c.engine, group: c.group, m: r.TakeMessage()}
	if h.m != nil {
		h.serial, h.claim = h.m.Serial(), c.engine.newClaim(h.m)
	}
	return h
}

// RecvGrowing receives a message of any length: into buf if it fits, and otherwise into what grow returns.
func (c *Comm) RecvGrowing(buf []byte, src, tag int, grow func(size int) []byte) (proto.Status, error) {
	e := c.engine
	e.mu.Lock()
	var m *proto.Message
	st, err := c.receive(proto.OpReceiveIfItFits, buf, src, tag, &m)
	if m == nil {
		e.mu.Unlock()
		return st, err
	}
	h := Message{engine: e, group: c.group, m: m, serial: m.Serial()}
	e.mu.Unlock()
	return h.Recv(grow(st.Len))
}

// Recv receives the message.
func (h Message) Recv(buf []byte) (proto.Status, error) {
	e := h.engine
	if e == nil {
		return proto.Status{}, ErrSpent
	}
	if h.m == nil {
		return proto.Status{Source: proto.ProcNull, Tag: proto.AnyTag}, nil
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := e.worker.Leaving(); err != nil {
		return proto.Status{}, err
	}
	if h.m.Serial() != h.serial {
		return proto.Status{}, ErrSpent
	}
	if c := h.claim; c != nil {
		*c.ticket, c.next, e.spareClaims = ticket{}, e.spareClaims, c
	}
	return e.finish(h.group.ReceiveClaimed(h.m, buf), nil, "Recv")
}
