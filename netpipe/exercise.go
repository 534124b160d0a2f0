package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"github.com/mpiwire/mpiwire/device"
)

const (
	// maxBurst bounds the receives that -B posts at once.
	maxBurst = 1 << 20
	// coldMemory is what -I cycles through: more than a last-level cache.
	coldMemory = 256 << 20
	cacheLine  = 64
)

// exercise is one rank's part in moving messages of one size within a pair.
type exercise struct {
	*options
	pair          *device.Comm
	peer, source  int
	leads         bool
	outbox, inbox *region

	size     int
	posted   []device.Request
	arrivals [][]byte
	requests []device.Request
	sent     int
	received int
	checksum byte
	err      error // the first; later calls are skipped
}

// region hands out buffers: the same one each time, or with slots, each in turn.
type region struct {
	memory        []byte
	offset        int
	stride, slots int
	next          int
}

func (r *region) resize(size, slots int) {
	r.stride, r.slots, r.next = (size+cacheLine-1)/cacheLine*cacheLine, slots, 0
	// Go aligns an allocation this large to a page.
	if need := max(r.offset+r.stride*slots, 64<<10); need > len(r.memory) {
		r.memory = make([]byte, need+need/8)
		for i := 0; i < len(r.memory); i += os.Getpagesize() {
			r.memory[i] = 1
		}
	}
}

func (r *region) take(size int) []byte {
	buf := r.memory[r.offset+r.next*r.stride:][:size]
	if r.next++; r.next == r.slots {
		r.next = 0
	}
	return buf
}

func newExercise(pair *device.Comm, o *options) *exercise {
	x := &exercise{options: o, pair: pair, peer: 1 - pair.Rank(), leads: pair.Rank() == 0}
	if x.source = x.peer; o.anySource {
		x.source = device.AnySource
	}
	x.outbox = &region{offset: o.sendOffset}
	x.inbox = x.outbox // as in NetPIPE, the buffer that arrived is sent back
	if o.bothWays || o.touch || o.integrity || o.coldCache || o.sendOffset != o.recvOffset {
		x.inbox = &region{offset: o.recvOffset}
	}
	return x
}

func (x *exercise) setSize(size int) {
	slots := max(x.window, 1)
	if x.coldCache {
		slots = max(slots, coldMemory/2/max(size, cacheLine), 2)
	}
	x.size = size
	x.outbox.resize(size, slots)
	x.inbox.resize(size, slots)
}

// legs is how many one-way times a step takes.
func (x *exercise) legs() int {
	switch {
	case x.window > 0:
		return x.window
	case x.stream || x.bothWays:
		return 1
	}
	return 2
}

// prepare readies both ranks for a run of that many steps.
func (x *exercise) prepare(steps int) {
	x.posted = x.posted[:0]
	if x.burst && (!x.stream || !x.leads) {
		x.arrivals = x.arrivals[:0]
		for range steps {
			x.post()
		}
	}
	x.note(x.pair.Barrier())
}

func (x *exercise) note(err error) {
	if err != nil {
		x.err = cmp.Or(x.err, err)
	}
}

// step is the i-th of a run.
func (x *exercise) step(i int) {
	switch {
	case x.window > 0:
		x.windowStep()
		return
	case x.stream && x.leads:
		x.send()
		return
	case !x.burst && (x.prepost || x.bothWays):
		x.posted, x.arrivals, i = x.posted[:0], x.arrivals[:0], 0
		x.post()
	}
	if x.leads || x.bothWays {
		x.send()
	}
	x.receive(i)
	if !x.leads && !x.bothWays && !x.stream {
		x.send()
	}
}

func (x *exercise) windowStep() {
	x.posted, x.arrivals, x.requests = x.posted[:0], x.arrivals[:0], x.requests[:0]
	for i := 0; i < x.window && (!x.leads || x.bothWays); i++ {
		x.post()
	}
	for i := 0; i < x.window && (x.leads || x.bothWays); i++ {
		start := x.pair.Isend
		if x.synchronous {
			start = x.pair.Issend
		}
		x.requests = append(x.requests, start(x.outgoing(), x.peer, 0))
	}
	x.note(errors.Join(device.WaitAll(x.requests...), device.WaitAll(x.posted...)))
	for _, buf := range x.arrivals {
		x.inspect(buf)
	}
	if x.bothWays {
		return
	}
	if x.leads {
		_, err := x.pair.Recv(nil, x.source, 1)
		x.note(err)
	} else {
		x.note(x.pair.Send(nil, x.peer, 1))
	}
}

func (x *exercise) post() {
	buf := x.inbox.take(x.size)
	x.posted, x.arrivals = append(x.posted, x.pair.Irecv(buf, x.source, 0)), append(x.arrivals, buf)
}

func (x *exercise) send() {
	if x.synchronous {
		x.note(x.pair.Ssend(x.outgoing(), x.peer, 0))
	} else {
		x.note(x.pair.Send(x.outgoing(), x.peer, 0))
	}
}

func (x *exercise) receive(i int) {
	var buf []byte
	var err error
	if len(x.posted) > 0 {
		buf = x.arrivals[i]
		_, err = x.posted[i].Wait()
	} else {
		buf = x.inbox.take(x.size)
		_, err = x.pair.Recv(buf, x.source, 0)
	}
	x.note(err)
	x.inspect(buf)
}

// expected is the byte at one offset of the n-th message.
func expected(n, offset int) byte { return byte(n*131 + offset + offset>>8*7 + offset>>16*13) }

func (x *exercise) outgoing() []byte {
	buf := x.outbox.take(x.size)
	if x.integrity {
		for i := range buf {
			buf[i] = expected(x.sent, i)
		}
		x.sent++
	} else if x.touch {
		clear(buf)
	}
	return buf
}

func (x *exercise) inspect(buf []byte) {
	if x.integrity {
		for i, b := range buf {
			if want := expected(x.received, i); b != want {
				x.note(fmt.Errorf("integrity check failed: byte %d of %d is %#x, not %#x", i, len(buf), b, want))
				break
			}
		}
		x.received++
	} else if x.touch {
		for i := 0; i < len(buf); i += cacheLine {
			x.checksum += buf[i]
		}
	}
}
