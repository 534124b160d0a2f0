//go:build !race

// Under the race detector, sync.Pool drops items on purpose.

package device_test

import (
	"testing"

	"github.com/mpiwire/mpiwire/device"
	"github.com/mpiwire/mpiwire/device/devicetest"
)

func TestSteadyStateAllocatesNothing(t *testing.T) {
	const warmUp, runs = 50, 200
	for _, layout := range layouts[:4] {
		devicetest.Run(t, layout.ranks, func(t *testing.T, c *device.Comm) {
			peer, bound := c.Size()-1-c.Rank(), c.WithContext(t.Context())
			for _, size := range []int{0, 8, 300, 40 * kib, mib} {
				out, in := make([]byte, size), make([]byte, size)
				step := func() {
					receive := bound.Irecv(in, peer, 0)
					ok(t, c.Send(out, peer, 0))
					ok(t, errOf(receive.Wait()))
					send := c.Isend(out, peer, 1)
					ok(t, errOf(c.Recv(in, device.AnySource, 1)))
					ok(t, device.WaitAll(send))
				}
				for range warmUp {
					step()
				}
				if c.Rank() == 0 { // the count covers the whole process
					equal(t, testing.AllocsPerRun(runs-1, step), 0)
					continue
				}
				for range runs {
					step()
				}
			}
		}, layout.options...)
	}
}
