package main

import (
	"errors"
	"os"
	"syscall"
	"time"

	"github.com/mpiwire/mpiwire/device"
)

// states are bounce between ranks 0 and 1, with something else going on.
var states = map[string]workload{
	"besidewildcard": func(r *rank) (func(), int) {
		pending := got(r.Dup()).Irecv(nil, device.AnySource, 0)
		r.tidyUp = func() {
			pending.Cancel()
			_, _ = pending.Wait()
		}
		return r.bounce(0, r.peer)
	},
	"besidepeers":   func(r *rank) (func(), int) { return r.meetAll().pairOff(r.peer) },
	"amongpeers":    func(r *rank) (func(), int) { return r.meetAll().pairOff(device.AnySource) },
	"besidebacklog": besideBacklog,
	"afterdeath": func(r *rank) (func(), int) {
		world := r.meetAll().Comm
		step, units := r.pairOff(r.peer)
		if step == nil {
			os.Exit(0)
		}
		if _, err := world.Recv(nil, 2, 0); !errors.As(err, new(*device.PeerError)) {
			panic("rank 2 has not died")
		}
		return step, units
	},
	"afterfailure": func(r *rank) (func(), int) {
		if got(r.Dup()).Bcast(nil, -1) == nil {
			panic("a collective with no root has not failed")
		}
		return r.bounce(0, r.peer)
	},
}

// meetAll makes the links of ranks 0 and 1 to every other.
func (r *rank) meetAll() *rank {
	for other := range r.Size() {
		if other != r.me && min(other, r.me) < 2 {
			got(r.Sendrecv(nil, other, 0, nil, other, 0))
		}
	}
	return r
}

// pairOff leaves ranks 0 and 1 to bounce in a communicator of their own. The others get no step.
func (r *rank) pairOff(source int) (func(), int) {
	if r.Comm = got(r.Split(r.me/2, 0)); r.me > 1 {
		return nil, 0
	}
	return r.bounce(0, source)
}

// besideBacklog stops rank 2, and has the other two send it more than its ring holds.
func besideBacklog(r *rank) (func(), int) {
	const messages, size = 64, 100 << 10
	world, pid, buf := r.meetAll().Comm, os.Getpid(), make([]byte, size)
	must(r.Bcast(device.Bytes(device.One(&pid)), 2))
	step, units := r.pairOff(r.peer)
	if step == nil {
		for range 2 * messages {
			got(world.Recv(buf, device.AnySource, 0))
		}
		return nil, 0
	}
	must(syscall.Kill(pid, syscall.SIGSTOP))
	time.Sleep(50 * time.Millisecond) // for all its threads to stop
	var sends []device.Request
	for range messages {
		sends = append(sends, world.Isend(buf, 2, 0))
	}
	r.tidyUp = func() {
		must(syscall.Kill(pid, syscall.SIGCONT))
		must(device.WaitAll(sends...))
	}
	return step, units
}
