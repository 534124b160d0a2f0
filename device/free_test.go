package device_test

import (
	"runtime"
	"runtime/debug"
	"sync"
	"testing"
	"time"

	"github.com/mpiwire/mpiwire/device"
)

// ways leave rank 1's message to rank 0 unreceived for good. Each calls send where that is to happen.
var ways = map[string]func(t *testing.T, d *device.Comm, send func()){
	"freed after it came": func(t *testing.T, d *device.Comm, send func()) {
		send()
		ok(t, errOf(d.Probe(1, 0)))
		d.Free()
	},
	"freed before it came": func(_ *testing.T, d *device.Comm, send func()) {
		d.Free()
		send()
	},
	"dropped": func(_ *testing.T, _ *device.Comm, send func()) { send() },
	"probed and abandoned": func(t *testing.T, d *device.Comm, send func()) {
		send()
		_, _, err := d.Mprobe(1, 0)
		ok(t, err)
	},
}

func liveBytes() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

func TestMessagesThatCannotBeReceivedAreReleased(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // as in a program whose heap is large
	for name, leave := range ways {
		t.Run(name, func(t *testing.T) {
			before := liveBytes()
			onBothTransports(t, 2, func(t *testing.T, c *device.Comm) {
				buf := make([]byte, 200*kib)
				for range 600 { // over twice the credit
					d, err := c.Dup()
					ok(t, err)
					if c.Rank() == 0 {
						leave(t, d, func() { ok(t, c.Send(nil, 1, 0)) })
						continue
					}
					ok(t, errOf(c.Recv(nil, 0, 0)))
					if err := d.Send(buf, 0, 0); err != nil { // it had to wait for the collector
						is(t, err, device.ErrInvalid)
					}
				}
				ok(t, c.Barrier())
				for try := 0; c.Rank() == 0 && liveBytes() > before+16*mib; try++ {
					if time.Sleep(10 * time.Millisecond); try == 1000 {
						t.Fatalf("%d MiB are left", (liveBytes()-before)/mib)
					}
				}
			})
		})
	}
}

func TestCreditComesBackFromACommunicatorThatIsDroppedAfterItRanOut(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	onBothTransports(t, 2, func(t *testing.T, c *device.Comm) {
		d, err := c.Dup()
		ok(t, err)
		if c.Rank() == 0 {
			ok(t, errOf(c.Recv(nil, 1, 0)))
			time.Sleep(200 * time.Millisecond) // for the collections that find it still in use
			runtime.KeepAlive(d)
			ok(t, errOf(c.Recv(nil, 1, 1)))
			return
		}
		var last device.Request
		for buf, i := make([]byte, 200*kib), 0; i < 600; i++ {
			last = d.Isend(buf, 0, 0)
		}
		ok(t, c.Ssend(nil, 0, 0))
		is(t, errOf(last.Wait()), device.ErrInvalid)
		ok(t, c.Send(nil, 0, 1))
	})
}

func TestASenderHearsThatItsMessageHasBeenDropped(t *testing.T) {
	for name, leave := range ways {
		t.Run(name, func(t *testing.T) {
			onBothTransports(t, 2, func(t *testing.T, c *device.Comm) {
				for _, size := range []int{8, mib} {
					d, err := c.Dup()
					ok(t, err)
					if c.Rank() == 1 {
						ok(t, errOf(c.Recv(nil, 0, 0)))
						err := d.Ssend(make([]byte, size), 0, 0)
						is(t, err, device.ErrInvalid)
						contains(t, err, "rank 0 has freed or dropped")
						ok(t, c.Send(nil, 0, 1))
						continue
					}
					leave(t, d, func() { ok(t, c.Send(nil, 1, 0)) })
					for heard, done := c.Irecv(nil, 1, 1), false; !done; runtime.GC() {
						_, done, _ = heard.Test()
					}
				}
			})
		})
	}
}

func TestFreeLeavesWhatIsUnderWay(t *testing.T) {
	onBothTransports(t, 2, func(t *testing.T, c *device.Comm) {
		d, err := c.Dup()
		ok(t, err)
		s := side{T: t, peer: 1}
		if c.Rank() == 1 {
			ok(t, d.Send(pattern(1, mib), 0, 0))
			ok(t, d.Send(pattern(2, mib), 0, 1))
			return
		}
		first, second := make([]byte, mib), make([]byte, mib)
		message, _, err := d.Mprobe(1, 0)
		ok(t, err)
		request := d.Irecv(second, 1, 1)
		d.Free()
		runtime.GC()
		st, err := message.Recv(first)
		s.verify(st, err, first, 1, mib)
		st, err = request.Wait()
		s.verify(st, err, second, 2, mib)
	})
}

// A peer may use a new communicator before this rank has it, while others are being made and freed.
func TestNoMessageIsDroppedForComingEarly(t *testing.T) {
	everyLayout(t, func(t *testing.T, c *device.Comm) {
		var goroutines sync.WaitGroup
		for range 3 {
			parent, err := c.Dup()
			ok(t, err)
			goroutines.Go(func() {
				for round := range 200 {
					d, err := parent.Dup()
					ok(t, err)
					ok(t, errOf(d.Sendrecv(nil, (d.Rank()+1)%d.Size(), 0, nil, device.AnySource, 0)))
					if round%50 == 0 {
						runtime.GC()
					} else if round%2 == 0 {
						d.Free()
					}
				}
			})
		}
		goroutines.Wait()
	})
}
