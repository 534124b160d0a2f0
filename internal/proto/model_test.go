package proto

import "slices"

// The model is MPI's matching as the standard words it: two lists for each rank, searched from the front.

type modelMessage struct {
	source, comm, tag int
	data              []byte // as it was at the call
	synchronous       bool
	matched           bool
}

// call is a request, and what the model says of it.
type call struct {
	rank, comm, peer, tag int
	op                    Op
	memory                []byte // the buffer, and a guard byte
	request               *Request

	message  *modelMessage // that it sends, or has matched
	posted   bool
	canceled bool
	failed   bool // for a peer's failure, with no match
}

func (c *call) fits(m *modelMessage) bool {
	return c.comm == m.comm && (c.peer == AnySource || c.peer == m.source) && (c.tag == AnyTag || c.tag == m.tag)
}

type modelRank struct {
	posted     []*call
	unexpected []*modelMessage
	inFlight   [maxRanks][]*modelMessage // by source
	arrivals   [maxRanks]uint64
	failed     [maxRanks]bool
	untold     [comms]int // failures that no AnySource receive has reported
}

func (r *modelRank) post(c *call) {
	i := slices.IndexFunc(r.unexpected, c.fits)
	switch {
	case c.peer == AnySource && r.untold[c.comm] > 0:
		r.untold[c.comm]--
		c.failed = true
	case i >= 0:
		if c.message = r.unexpected[i]; c.op != OpProbe {
			r.unexpected = slices.Delete(r.unexpected, i, i+1)
			c.message.matched = c.op == OpReceive
		}
	case c.peer != AnySource && r.failed[c.peer]:
		c.failed = true
	default:
		c.posted, r.posted = true, append(r.posted, c)
	}
}

// arrive takes the next message from a source.
func (r *modelRank) arrive(source int) {
	m := r.inFlight[source][0]
	r.inFlight[source], r.arrivals[source] = r.inFlight[source][1:], r.arrivals[source]+1
	if i := slices.IndexFunc(r.posted, func(c *call) bool { return c.op != OpProbe && c.fits(m) }); i >= 0 {
		c := r.posted[i]
		r.unpost(func(other *call) bool { return other == c })
		c.message, m.matched = m, c.op == OpReceive
		return
	}
	r.unexpected = append(r.unexpected, m)
	for _, probe := range r.unpost(func(c *call) bool { return c.fits(m) }) {
		probe.message = m
	}
}

func (r *modelRank) unpost(which func(*call) bool) (taken []*call) {
	r.posted = slices.DeleteFunc(r.posted, func(c *call) bool {
		if which(c) {
			c.posted, taken = false, append(taken, c)
		}
		return !c.posted
	})
	return taken
}

func (r *modelRank) cancel(c *call) {
	c.canceled = c.canceled || len(r.unpost(func(other *call) bool { return other == c })) > 0
}

func (r *modelRank) fail(peer int) {
	r.failed[peer] = true
	for comm := range r.untold {
		r.untold[comm]++
	}
	for _, c := range r.unpost(func(c *call) bool { return c.peer == peer || c.peer == AnySource }) {
		if c.failed = true; c.peer == AnySource {
			r.untold[c.comm] = 0
		}
	}
}
