package device

import (
	"github.com/mpiwire/mpiwire/internal/progress"
	"github.com/mpiwire/mpiwire/internal/proto"
)

// Status describes a message. Len is the bytes stored or, for a probe, the message's length.
type Status struct{ Source, Tag, Len int }

// Send sends buf, and returns when it may be reused. That may be before the receive is posted,
// if the message is small, or not: a correct program does not count on it.
func (c *Comm) Send(buf []byte, dst, tag int) error { return c.ep.Send(buf, dst, tag, proto.Standard) }

// Ssend is [Comm.Send], but returns only when a receive has matched the message.
func (c *Comm) Ssend(buf []byte, dst, tag int) error {
	return c.ep.Send(buf, dst, tag, proto.Synchronous)
}

// Recv receives into buf the earliest message that fits src and tag. The message may be shorter.
func (c *Comm) Recv(buf []byte, src, tag int) (Status, error) {
	st, err := c.ep.Recv(buf, src, tag)
	return Status(st), err
}

// Sendrecv sends and receives at once, so that ranks which do it in a ring cannot deadlock.
// The two buffers may overlap, or be the same: what is sent is what send held before the call.
func (c *Comm) Sendrecv(send []byte, dst, sendTag int, recv []byte, src, recvTag int) (Status, error) {
	st, err := c.ep.Sendrecv(send, dst, sendTag, recv, src, recvTag)
	return Status(st), err
}

// Isend starts a [Comm.Send]. buf must stay unchanged until the request is complete.
// Of a burst to one rank, the later ones may leave together: at the next call that waits or tests,
// or within a few milliseconds.
func (c *Comm) Isend(buf []byte, dst, tag int) Request {
	return Request{c.ep.Isend(buf, dst, tag, proto.Gatherable)}
}

// Issend starts a [Comm.Ssend].
func (c *Comm) Issend(buf []byte, dst, tag int) Request {
	return Request{c.ep.Isend(buf, dst, tag, proto.Synchronous)}
}

// Irecv starts a [Comm.Recv]. buf must be left alone until the request is complete.
func (c *Comm) Irecv(buf []byte, src, tag int) Request { return Request{c.ep.Irecv(buf, src, tag)} }

// Probe waits for a message that fits, and describes it without receiving it.
// Where another goroutine could take it first, use [Comm.Mprobe].
func (c *Comm) Probe(src, tag int) (Status, error) {
	st, err := c.ep.Probe(src, tag)
	return Status(st), err
}

// Iprobe is [Comm.Probe] without the wait. It reports whether there is such a message.
func (c *Comm) Iprobe(src, tag int) (Status, bool, error) {
	st, found, err := c.ep.Iprobe(src, tag)
	return Status(st), found, err
}

// Mprobe waits for a message that fits, and takes it out of matching, for [Message.Recv].
func (c *Comm) Mprobe(src, tag int) (Message, Status, error) {
	m, st, err := c.ep.Mprobe(src, tag)
	return Message{m}, Status(st), err
}

// Improbe is [Comm.Mprobe] without the wait. It reports whether there was such a message.
func (c *Comm) Improbe(src, tag int) (Message, Status, bool, error) {
	m, st, found, err := c.ep.Improbe(src, tag)
	return Message{m}, Status(st), found, err
}

// Message is a message that [Comm.Mprobe] has set aside. One that is never received is dropped
// when the garbage collector finds it unused, and a sender that waits for it gets [ErrInvalid].
type Message struct{ handle progress.Message }

// Recv receives the message into buf, once.
func (m Message) Recv(buf []byte) (Status, error) {
	st, err := m.handle.Recv(buf)
	return Status(st), err
}
