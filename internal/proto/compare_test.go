package proto

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/mpiwire/mpiwire/internal/wire"
)

func differs(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }

// compare tells the model which envelopes have arrived and which peers have failed, and then checks each request.
func (s *simulation) compare() {
	for _, r := range s.ranks {
		for source := range r.peers {
			p := &r.peers[source]
			arrived := p.traffic.MessagesReceived
			if p.first != nil && p.first.in.message != nil || r.cut[source] {
				arrived-- // it is matched when it is whole
			}
			for r.model.arrivals[source] < arrived {
				r.model.arrive(source)
			}
			if p.state == failed && !r.model.failed[source] {
				if r.model.fail(source); !s.broken[r.self.rank][source] {
					differs("rank %d has failed %d: %v", r.self.rank, source, p.cause)
				}
			}
		}
	}
	for i := 0; i < len(s.calls); {
		c := s.calls[i]
		if c.request.Posted() != c.posted {
			differs("%+v is posted: %v", c, c.request.Posted())
		}
		if c.request.Complete() {
			s.calls = slices.Delete(s.calls, i, i+1)
			s.collect(c)
		} else {
			i++
		}
	}
}

// collect checks a result, and then reuses the buffer as a program may.
func (s *simulation) collect(c *call) {
	r, m := s.ranks[c.rank], c.message
	st, err := r.Collect(c.request)
	if !s.isRight(c, st, err) {
		differs("%+v, with %+v, gave %v, %v", c, m, st, err)
	}
	if claimed := c.request.TakeMessage(); claimed != nil {
		s.later = append(s.later, func() {
			next := &call{rank: c.rank, op: OpReceive, memory: guarded(s.IntN(2 * maxSize)), message: m}
			m.matched, next.request, s.calls = true, r.groups[c.comm].ReceiveClaimed(claimed, next.buffer()), append(s.calls, next)
		})
	}
	clear(c.memory)
	s.spent = append(s.spent, c)
}

func (s *simulation) isRight(c *call, st Status, err error) bool {
	m := c.message
	switch blamed, isPeerError := errors.AsType[*wire.PeerError](err); {
	case c.canceled:
		return errors.Is(err, ErrCanceled)
	case isPeerError:
		return s.broken[c.rank][blamed.Rank] && (c.failed || c.op == OpSend && blamed.Rank == c.peer || c.op == OpReceive && blamed.Rank == m.source)
	case c.failed:
		return false
	case c.op == OpSend:
		return err == nil && (m.matched || !m.synchronous)
	case c.op == OpReceive:
		want := m.data[:min(len(m.data), len(c.buffer()))]
		return st == Status{m.source, m.tag, len(want)} && bytes.HasPrefix(c.memory, want) && c.memory[len(want)] == guard &&
			errors.Is(err, ErrTruncated) == (len(want) < len(m.data)) && (err == nil) == (len(want) == len(m.data))
	}
	return err == nil && st == Status{m.source, m.tag, len(m.data)}
}

// finish checks that matched pairs complete unaided, that no message is lost, and that nothing leaks.
func (s *simulation) finish() {
	s.settle()
	for _, c := range slices.Clone(s.calls) {
		if !c.posted && (c.op != OpSend || c.message.matched) {
			differs("%+v does not complete", c)
		}
		s.cancel(c)
	}
	for rank, r := range s.ranks {
		for source := range s.ranks {
			if len(r.model.inFlight[source]) > 0 && !s.broken[rank][source] {
				differs("a message from %d to %d is lost", source, rank)
			}
		}
		for _, m := range slices.Clone(r.model.unexpected) {
			s.post(&call{rank: rank, op: OpReceive, comm: m.comm, peer: m.source, tag: m.tag, memory: guarded(maxSize)})
		}
	}
	s.settle()
	for rank, r := range s.ranks {
		if len(s.calls) > 0 || r.Receiving() || r.Busy() || !r.unexpected.Empty() {
			differs("rank %d is not idle, and %d requests are left", rank, len(s.calls))
		}
		for other := range s.ranks {
			if p := &r.peers[other]; p.held != 0 || !s.broken[rank][other] && p.credit+s.ranks[other].peers[rank].owed != r.tuning.Credit {
				differs("rank %d has lost credit at %d", rank, other)
			}
		}
	}
	for _, c := range s.spent {
		if bytes.Count(c.memory, []byte{0}) != len(c.memory) {
			differs("a buffer was touched after its request was complete")
		}
	}
}
