package main

import (
	"context"
	"sync"

	"github.com/mpiwire/mpiwire/device"
)

// ownCalls time the rest of the API, which has no twin.
var ownCalls = map[string]workload{
	"probe": receiving(func(r *rank) {
		got(r.Probe(r.peer, 0))
		got(r.Recv(r.out, r.peer, 0))
	}),
	"iprobe": receiving(func(r *rank) {
		for found := false; !found; {
			var err error
			_, found, err = r.Iprobe(r.peer, 0)
			must(err)
		}
		got(r.Recv(r.out, r.peer, 0))
	}),
	"recvappend": receiving(func(r *rank) {
		_, _, err := device.RecvAppend(r.Comm, r.out[:0], r.peer, 0)
		must(err)
	}),
	// The floor for a value, which must arrive in new memory.
	"fresh": receiving(func(r *rank) {
		r.out = make([]byte, r.size)
		got(r.Recv(r.out, r.peer, 0))
	}),
	"wait": receiving(func(r *rank) { got(r.Irecv(r.out, r.peer, 0).Wait()) }),
	"test": receiving(func(r *rank) {
		for request, done := r.Irecv(r.out, r.peer, 0), false; !done; {
			var err error
			_, done, err = request.Test()
			must(err)
		}
	}),
	"done": receiving(func(r *rank) {
		request := r.Irecv(r.out, r.peer, 0)
		<-request.Done()
		got(request.Wait())
	}),
	"context": receiving(func(r *rank) {
		ctx, cancel := context.WithCancel(context.Background())
		got(r.WithContext(ctx).Recv(r.out, r.peer, 0))
		cancel()
	}),
	"value": func(r *rank) (func(), int) {
		var value struct{ Numbers []float64 }
		value.Numbers = r.floats()
		return r.pingPong(func() { must(r.SendValue(value, r.peer, 0)) }, func() { got(r.RecvValue(&value, r.peer, 0)) })
	},
	"struct": func(r *rank) (func(), int) {
		value := struct {
			Name      string
			ID, Tries int
			Weight    float64
		}{"tile", 7, 1, 0.5}
		return r.pingPong(func() { must(r.SendValue(&value, r.peer, 0)) }, func() { got(r.RecvValue(&value, r.peer, 0)) })
	},
	"split": func(r *rank) (func(), int) { return func() { got(r.Split(r.me%2, 0)).Free() }, 1 },
	"waitany": func(r *rank) (func(), int) {
		return r.reversed(func() {
			for range r.requests {
				_, _, err := device.WaitAny(r.requests)
				must(err)
			}
		})
	},
	"unexpected": unexpected(func(tag int) (int, int) { return 0, tag }),
	"wildsource": unexpected(func(tag int) (int, int) { return device.AnySource, tag }),
	"wildtag":    unexpected(func(int) (int, int) { return 0, device.AnyTag }),
	"wildboth":   unexpected(func(int) (int, int) { return device.AnySource, device.AnyTag }),
	"goroutines": goroutines,
}

// receiving is bounce with another way to receive.
func receiving(receive func(r *rank)) workload {
	return func(r *rank) (func(), int) {
		return r.pingPong(func() { must(r.Send(r.out, r.peer, 0)) }, func() { receive(r) })
	}
}

// unexpected queues size messages, behind as many of another communicator, and receives them
// from the last tag to the first.
func unexpected(pattern func(tag int) (source, wanted int)) workload {
	return func(r *rank) (func(), int) {
		comms, buf := []*device.Comm{got(r.Dup()), r.Comm}, make([]byte, 8)
		sends := make([]device.Request, 2*r.size)
		return func() {
			for i := 0; i < 2*r.size && r.me == 0; i++ {
				sends[i] = comms[i/r.size].Isend(buf, 1, i%r.size)
			}
			must(r.Barrier())
			for i := 2*r.size - 1; i >= 0 && r.me == 1; i-- {
				source, tag := pattern(i % r.size)
				got(comms[i/r.size].Recv(buf, source, tag))
			}
			must(device.WaitAll(sends...))
			must(r.Barrier())
		}, 2 * r.size
	}
}

// goroutines is stream from four goroutines a rank.
func goroutines(r *rank) (func(), int) {
	const count, windows = 4, 200
	var streams []func()
	for i := range count {
		streams = append(streams, r.streamOn(2*i))
	}
	return func() {
		var all sync.WaitGroup
		for _, step := range streams {
			all.Go(func() {
				for range windows {
					step()
				}
			})
		}
		all.Wait()
	}, count * windows * window
}
