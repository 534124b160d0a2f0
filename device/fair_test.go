package device_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mpiwire/mpiwire/device"
	"github.com/mpiwire/mpiwire/device/devicetest"
)

// The receiver posts all its receives before any send, so the order of completion is the link's alone.
func TestShortTransfersPassALongOne(t *testing.T) {
	sizes := []int{200 * mib, 270 * kib, 2*mib + 1, 100 * kib, 0}
	long := make([]byte, sizes[0])
	for _, layout := range layouts[1:4] {
		runLayout(t, layout, func(t *testing.T, c *device.Comm) {
			var requests []device.Request
			if c.Rank() == 0 {
				ok(t, c.Barrier())
				for tag, size := range sizes {
					requests = append(requests, c.Issend(long[:size], 1, tag))
				}
				ok(t, device.WaitAll(requests...))
				return
			}
			for tag, size := range sizes {
				requests = append(requests, c.Irecv(make([]byte, size), 0, tag))
			}
			ok(t, c.Barrier())
			ok(t, device.WaitAll(requests[1:]...))
			_, done, err := requests[0].Test()
			ok(t, err)
			equal(t, done, false)
			ok(t, errOf(requests[0].Wait()))
		})
	}
}

func TestTransfersThatTakeTurnsArriveWhole(t *testing.T) {
	sizes := []int{19*mib + 5, 300 * kib, 5 * mib, 10, 2*mib + 1}
	converse(t, func(s side) {
		var requests []device.Request
		for i, size := range sizes {
			requests = append(requests, s.Isend(pattern(i, size), s.peer, 0))
		}
		ok(s.T, device.WaitAll(requests...))
	}, func(s side) {
		bufs, requests := make([][]byte, len(sizes)), make([]device.Request, len(sizes))
		for i, size := range sizes {
			bufs[i] = make([]byte, size)
			requests[i] = s.Irecv(bufs[i], s.peer, 0)
		}
		for i, size := range sizes {
			st, err := requests[i].Wait()
			s.verify(st, err, bufs[i], i, size)
		}
	})
}

// None of these calls has to read the link by which the Ssend comes.
func TestCallsThatReadNoLinkDoNotKeepTheBackgroundOut(t *testing.T) {
	for name, call := range map[string]func(c *device.Comm){
		"ProcNull": func(c *device.Comm) { _, _ = c.Recv(nil, device.ProcNull, 0) },
		"Iprobe":   func(c *device.Comm) { _, _, _ = c.Iprobe(1, 5) },
		"to itself": func(c *device.Comm) {
			_, _ = c.Sendrecv(nil, 0, 3, nil, device.AnySource, 3)
		},
	} {
		var sent atomic.Bool
		runLayout(t, layout{name: name, ranks: 2}, func(t *testing.T, c *device.Comm) {
			ok(t, c.Barrier())
			if c.Rank() == 1 {
				time.Sleep(5 * time.Millisecond)
				ok(t, c.Send(nil, 0, 5))
				ok(t, c.Ssend(nil, 0, 1))
				sent.Store(true)
				return
			}
			pending := c.Irecv(nil, 1, 1)
			for deadline := time.Now().Add(time.Minute); !sent.Load(); call(c) {
				if time.Now().After(deadline) {
					t.Fatal("the Ssend does not complete")
				}
			}
			ok(t, errors.Join(errOf(pending.Wait()), errOf(c.Recv(nil, 1, 5))))
		})
	}
}

func TestWaitAnyWithOneDeadlineIsNoDeadlock(t *testing.T) {
	devicetest.Run(t, 1, func(t *testing.T, c *device.Comm) {
		ctx, cancel := context.WithTimeout(t.Context(), 600*time.Millisecond)
		defer cancel()
		requests := []device.Request{c.Irecv(nil, 0, 0), c.WithContext(ctx).Irecv(nil, 0, 1)}
		_, _, err := device.WaitAny(requests)
		is(t, err, context.DeadlineExceeded)
		requests[0].Cancel()
		is(t, errOf(requests[0].Wait()), device.ErrCanceled)
	}, devicetest.Patience(100*time.Millisecond))
}
