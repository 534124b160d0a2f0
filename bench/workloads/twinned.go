package main

import (
	"slices"

	"github.com/mpiwire/mpiwire/device"
)

const window = 64

// twinned are the workloads that the C twin has too.
var twinned = map[string]workload{
	"bounce":    func(r *rank) (func(), int) { return r.bounce(0, r.peer) },
	"unaligned": func(r *rank) (func(), int) { return r.bounce(1+2*r.me, r.peer) },
	"anysource": func(r *rank) (func(), int) { return r.bounce(0, device.AnySource) },
	"ssend": func(r *rank) (func(), int) {
		return r.pingPong(func() { must(r.Ssend(r.out, r.peer, 0)) }, func() { got(r.Recv(r.out, r.peer, 0)) })
	},
	"touched": touched, "stream": stream, "match": match, "ring": ring,
	"exchange": func(r *rank) (func(), int) {
		r.allocate(1)
		return func() { got(r.Sendrecv(r.out, r.peer, 0, r.in, r.peer, 0)) }, 1
	},
	"barrier": func(r *rank) (func(), int) { return func() { must(r.Barrier()) }, 1 },
	"bcast": func(r *rank) (func(), int) {
		r.allocate(1)
		return func() { must(r.Bcast(r.out, r.nextRoot())) }, 1
	},
	"allreduce": func(r *rank) (func(), int) {
		out, in := r.floats(), r.floats()
		return func() { must(device.Allreduce(r.Comm, out, in, device.Sum)) }, 1
	},
	"reduce": func(r *rank) (func(), int) {
		out, in := r.floats(), r.floats()
		return func() { must(device.Reduce(r.Comm, out, in, device.Sum, r.nextRoot())) }, 1
	},
	"gather": func(r *rank) (func(), int) {
		parts := r.parts()
		return func() { gathered(device.Gather(r.Comm, r.in[:0], parts[0], r.nextRoot())) }, 1
	},
	"scatter": func(r *rank) (func(), int) {
		parts := r.parts()
		return func() { got(device.Scatter(r.Comm, r.in[:0], parts, r.nextRoot())) }, 1
	},
	"allgather": func(r *rank) (func(), int) {
		parts := r.parts()
		return func() { gathered(device.Allgather(r.Comm, r.in[:0], parts[0])) }, 1
	},
	"alltoall": func(r *rank) (func(), int) {
		parts := r.parts()
		return func() { gathered(device.Alltoall(r.Comm, r.in[:0], parts)) }, 1
	},
}

// pingPong is between ranks 0 and 1. Any others sit it out.
func (r *rank) pingPong(send, receive func()) (func(), int) {
	r.allocate(1)
	switch r.me {
	case 0:
		return func() { send(); receive() }, 2
	case 1:
		return func() { receive(); send() }, 2
	}
	return func() {}, 2
}

func (r *rank) bounce(offset, source int) (func(), int) {
	return r.pingPong(
		func() { must(r.Send(r.out[offset:offset+r.size], r.peer, 0)) },
		func() { got(r.Recv(r.out[offset:offset+r.size], source, 0)) })
}

func touched(r *rank) (func(), int) {
	return r.pingPong(func() {
		clear(r.out)
		must(r.Send(r.out, r.peer, 0))
	}, func() {
		got(r.Recv(r.in, r.peer, 0))
		var sum byte
		for in, i := r.in, 0; i < len(in); i += cacheLine {
			sum += in[i]
		}
		r.checksum = sum
	})
}

func stream(r *rank) (func(), int) { return r.streamOn(0), window }

// streamOn uses two tags from the given one.
func (r *rank) streamOn(tag int) func() {
	r.allocate(window)
	out, in, size, requests := r.out, r.in, r.size, make([]device.Request, window)
	if r.me == 0 {
		return func() {
			for i := range requests {
				requests[i] = r.Isend(out[i*size:][:size], 1, tag)
			}
			must(device.WaitAll(requests...))
			got(r.Recv(nil, 1, tag+1))
		}
	}
	return func() {
		for i := range requests {
			requests[i] = r.Irecv(in[i*size:][:size], 0, tag)
		}
		must(device.WaitAll(requests...))
		must(r.Send(nil, 0, tag+1))
	}
}

// In match, the size is the number of receives.
func match(r *rank) (func(), int) {
	return r.reversed(func() { must(device.WaitAll(r.requests...)) })
}

func (r *rank) reversed(wait func()) (func(), int) {
	r.allocate(8)
	r.requests = make([]device.Request, r.size)
	if r.me == 0 {
		return func() {
			got(r.Recv(nil, 1, 0))
			for tag := r.size - 1; tag >= 0; tag-- {
				must(r.Send(r.out[:8], 1, tag))
			}
		}, r.size
	}
	return func() {
		for tag := range r.requests {
			r.requests[tag] = r.Irecv(r.in[8*tag:][:8], 0, tag)
		}
		must(r.Send(nil, 0, 0))
		wait()
	}, r.size
}

func ring(r *rank) (func(), int) {
	r.allocate(1)
	next, previous := (r.me+1)%r.Size(), (r.me+r.Size()-1)%r.Size()
	return func() {
		if r.me == 0 {
			must(r.Send(r.out, next, 0))
		}
		got(r.Recv(r.out, previous, 0))
		if r.me != 0 {
			must(r.Send(r.out, next, 0))
		}
	}, r.Size()
}

// The root moves on with each call, so that no rank can run far ahead.
func (r *rank) nextRoot() int {
	r.root = (r.root + 1) % r.Size()
	return r.root
}

func (r *rank) floats() []float64 { return slices.Repeat([]float64{1}, r.size/8) }

func (r *rank) parts() [][]byte {
	r.allocate(r.Size())
	return slices.Collect(slices.Chunk(r.out, r.size))
}

func gathered(_ []byte, _ []int, err error) { must(err) }
