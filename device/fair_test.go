package device_test

import (
	"testing"

	"github.com/mpiwire/mpiwire/device"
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
