package engine

import "runtime"

// Message is the caller's handle on a message that has been taken out of the queue.
type Message struct {
	group  *Group
	m      *message // nil for ProcNull's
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
	m      *message
}

func (e *Engine) newClaim(m *message) *claim {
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
		if e.leaving == nil {
			e.claimed.Remove(&t.m.entry)
			e.drop(t.m)
		}
	}
}

// Probe waits for a message that fits, and leaves it in the queue.
func (ep Endpoint) Probe(src, tag int) (Status, error) {
	e := ep.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.finish(ep.startReceive(opProbe, nil, src, tag), "Probe")
}

// Iprobe is Probe without the wait.
func (ep Endpoint) Iprobe(src, tag int) (Status, bool, error) {
	e := ep.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	e.flushGathered()
	r := ep.startReceive(opProbe, nil, src, tag)
	if r.holds > 0 {
		e.pollOnce(r.peer)
	}
	found := r.holds == 0
	if !found {
		e.withdraw(r, nil)
	}
	st, err := e.collect(r)
	if !found || err != nil {
		return Status{}, false, err
	}
	return st, true, nil
}

// Mprobe waits for a message that fits, and takes it out of the queue.
func (ep Endpoint) Mprobe(src, tag int) (Message, Status, error) {
	e := ep.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	h, st, err := ep.takeOut(opMprobe, nil, src, tag)
	if h.m != nil {
		h.claim = e.newClaim(h.m)
	}
	return h, st, err
}

// RecvGrowing receives a message of any length: into buf if it fits, and otherwise into what grow returns.
func (ep Endpoint) RecvGrowing(buf []byte, src, tag int, grow func(size int) []byte) (Status, error) {
	e := ep.engine
	e.mu.Lock()
	if st := ep.receiveNow(buf, src, tag); st.Len >= 0 {
		e.mu.Unlock()
		return st, nil
	}
	h, st, err := ep.takeOut(opReceiveIfItFits, buf, src, tag)
	e.mu.Unlock()
	if h.m == nil {
		return st, err
	}
	return h.Recv(grow(st.Len))
}

func (ep Endpoint) takeOut(op operation, buf []byte, src, tag int) (Message, Status, error) {
	r := ep.startReceive(op, buf, src, tag)
	st, err := ep.engine.finish(r, "Mprobe")
	if err != nil {
		return Message{}, st, err
	}
	h := Message{group: ep.Group, m: r.message}
	if r.message = nil; h.m != nil {
		h.serial = h.m.serial
	}
	return h, st, nil
}

// Recv receives the message.
func (h Message) Recv(buf []byte) (Status, error) {
	if h.group == nil {
		return Status{}, ErrSpent
	}
	if h.m == nil {
		return Status{ProcNull, AnyTag, 0}, nil
	}
	e := h.group.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.leaving != nil {
		return Status{}, e.leaving
	}
	if h.m.serial != h.serial {
		return Status{}, ErrSpent
	}
	if c := h.claim; c != nil {
		*c.ticket, c.next, e.spareClaims = ticket{}, e.spareClaims, c
	}
	e.claimed.Remove(&h.m.entry)
	r := e.newRequest(opReceive, h.group, buf, 0)
	e.pair(r, h.m)
	return e.finish(r, "Recv")
}
