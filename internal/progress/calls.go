package progress

import (
	"github.com/valyala/bytebufferpool"

	"github.com/mpiwire/mpiwire/internal/proto"
	"github.com/mpiwire/mpiwire/internal/transport"
)

// Send returns when buf may be reused, and if Synchronous, only after the message has been matched.
func (c *Comm) Send(buf []byte, dst, tag int, mode proto.Mode) (err error) {
	e := c.engine
	e.mu.Lock()
	if r := c.group.Send(buf, dst, tag, mode); r != nil {
		_, err = e.finish(r, nil, "Send")
	}
	e.mu.Unlock()
	return err
}

// Isend starts a send.
func (c *Comm) Isend(buf []byte, dst, tag int, mode proto.Mode) Request {
	e := c.engine
	e.mu.Lock()
	r := c.group.Send(buf, dst, tag, mode)
	if r == nil {
		r = e.worker.SentRequest()
	} else {
		e.hurry()
	}
	h := e.handle(r)
	e.mu.Unlock()
	return h
}

// StartSend is Isend for a caller that needs no handle on a send that is complete at once.
func (c *Comm) StartSend(buf []byte, dst, tag int) (h Request, pending bool) {
	e := c.engine
	e.mu.Lock()
	if r := c.group.Send(buf, dst, tag, proto.Standard); r != nil {
		h, pending = e.handle(r), true
	}
	e.mu.Unlock()
	return h, pending
}

// SendParts is Send for the message that the parts make together. It may change the slice.
func (c *Comm) SendParts(parts [][]byte, size, dst, tag int) (err error) {
	if len(parts) == 1 {
		return c.Send(parts[0], dst, tag, proto.Standard)
	}
	if size <= eagerLimit {
		joined := bytebufferpool.Get()
		defer bytebufferpool.Put(joined)
		for _, part := range parts {
			joined.B = append(joined.B, part...)
		}
		return c.Send(joined.B, dst, tag, proto.Standard)
	}
	e := c.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	if r := c.group.SendParts(parts, size, dst, tag); r != nil {
		_, err = e.finish(r, nil, "Send")
	}
	return err
}

// Recv receives one message.
func (c *Comm) Recv(buf []byte, src, tag int) (proto.Status, error) {
	c.engine.mu.Lock()
	st, err := c.receive(proto.OpReceive, buf, src, tag, nil)
	c.engine.mu.Unlock()
	return st, err
}

// receive waits on the likely ring for a moment, as tryPoll does, and posts a request only if that fails.
// If the op leaves a message claimed, that is stored in claimed.
func (c *Comm) receive(op proto.Op, buf []byte, src, tag int, claimed **proto.Message) (proto.Status, error) {
	e := c.engine
	if l := c.expect(src, tag); l != nil && l.ring.Await(e.looks(src, briefLooks)) {
		if st, ok := c.group.TryReceive(l.lane, buf); ok {
			return st, nil
		}
	}
	r := c.group.Post(op, buf, src, tag)
	st, err := e.finish(r, c.Context, "Recv")
	if claimed != nil {
		*claimed = r.TakeMessage()
	}
	return st, err
}

// expect begins a call that need not be posted yet, and returns the ring that it must then look at, or nil.
func (c *Comm) expect(src, tag int) *link {
	e, source := c.engine, anyRank
	if e.beginCall(); !c.group.Expect(src, tag) {
		return nil
	}
	if src != proto.AnySource {
		source = c.group.JobRank(src)
	}
	if e.mayWaitOn(e.latest, source) {
		return e.latest
	}
	if l := e.likelyRing(source); l != nil && c.group.Expect(src, tag) { // that may have read other links
		return l
	}
	return nil
}

// Irecv starts a receive.
func (c *Comm) Irecv(buf []byte, src, tag int) Request {
	e := c.engine
	e.mu.Lock()
	r := c.group.Post(proto.OpReceive, buf, src, tag)
	if c.Context != nil {
		e.bind(r, c.Context)
	}
	if !e.hurried.Load() && !r.Complete() && !r.InCollective() { // a collective waits at once
		e.hurry()
	}
	h := e.handle(r)
	e.mu.Unlock()
	return h
}

// Sendrecv sends and receives at once, and returns the first error.
func (c *Comm) Sendrecv(send []byte, dst, sendTag int, recv []byte, src, recvTag int) (proto.Status, error) {
	if transport.Overlap(send, recv) && dst != proto.ProcNull && src != proto.ProcNull {
		copied := bytebufferpool.Get()
		copied.Set(send)
		st, err := c.Sendrecv(copied.B, dst, sendTag, recv, src, recvTag)
		bytebufferpool.Put(copied)
		return st, err
	}
	e := c.engine
	e.mu.Lock()
	var st proto.Status
	var err error
	if !c.group.AreRanksAndTags(dst, sendTag, src, recvTag) {
		err = c.group.CheckSendrecv(dst, sendTag, src, recvTag)
	}
	if err == nil {
		if out := c.group.Send(send, dst, sendTag, proto.Standard); out == nil {
			st, err = c.receive(proto.OpReceive, recv, src, recvTag, nil)
		} else {
			st, err = c.finishBoth(out, c.group.Post(proto.OpReceive, recv, src, recvTag))
		}
	}
	e.mu.Unlock()
	return st, err
}

func (c *Comm) finishBoth(out, in *proto.Request) (proto.Status, error) {
	e := c.engine
	if c.Context != nil {
		e.bind(in, c.Context)
	}
	_, sendErr := e.finish(out, nil, "Sendrecv")
	if sendErr != nil {
		e.worker.Cancel(in, sendErr)
	}
	st, err := e.finish(in, nil, "Sendrecv")
	if sendErr != nil {
		return st, sendErr
	}
	return st, err
}
