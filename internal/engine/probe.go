package engine

// Message is the caller's handle on a message that Mprobe has taken out of the queue.
type Message struct {
	group  *Group
	m      *message // nil for ProcNull's
	serial uint64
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
	r := ep.startReceive(opMprobe, nil, src, tag)
	st, err := e.finish(r, "Mprobe")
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
	e.claimed.Remove(&h.m.entry)
	r := e.newRequest(opReceive, h.group, buf, 0)
	e.pair(r, h.m)
	return e.finish(r, "Recv")
}
