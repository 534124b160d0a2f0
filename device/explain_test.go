package device_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/mpiwire/mpiwire/device"
	"github.com/mpiwire/mpiwire/device/devicetest"
)

func TestAnErrorMakesTheMistakePlain(t *testing.T) {
	type call func(c *device.Comm) error
	sum := func(c *device.Comm) error { return device.Allreduce(c, []int{1}, []int{1}, device.Sum) }
	bcast := func(root int) call { return func(c *device.Comm) error { return c.Bcast(nil, root) } }
	nothing := func(*device.Comm) error { return nil }
	for want, calls := range map[string][]call{
		"receive of up to 0 bytes from rank 1, tag 42; unmatched message: 2 bytes from rank 1, tag 24": {
			func(c *device.Comm) error { return errOf(c.Recv(nil, 1, 42)) },
			func(c *device.Comm) error { return c.Send([]byte("hi"), 0, 24) },
		},
		"leaves without a match: synchronous send of 0 bytes to rank 1, tag 3": {
			func(c *device.Comm) error { return c.Ssend(nil, 1, 3) }, nothing,
		},
		"called Finalize, and has not joined Allreduce":         {sum, nothing},
		"called Finalize, and has not joined Bcast with root 1": {bcast(1), nothing},
		"another length than this rank's 8 bytes": {
			func(c *device.Comm) error { return c.Bcast(make([]byte, 8), 1) }, bcast(1),
		},
		"rank 1 has made a collective call that this rank has not": {
			func(c *device.Comm) error { return errors.Join(errOf(c.Recv(nil, 1, 0)), c.Finalize()) },
			func(c *device.Comm) error { return errors.Join(c.Bcast(nil, 1), c.Send(nil, 0, 0)) },
		},
	} {
		devicetest.Run(t, len(calls), func(t *testing.T, c *device.Comm) {
			if err := calls[c.Rank()](c); c.Rank() == 0 && (err == nil || !strings.Contains(err.Error(), want)) {
				t.Errorf("got %v, want %q", err, want)
			}
		}, patient)
	}
}

// In a binomial tree of four, rank 3 hears from rank 2 whether the root is 0 or 1.
func TestAnotherRootIsNamed(t *testing.T) {
	devicetest.Run(t, 4, func(t *testing.T, c *device.Comm) {
		const want = "rank 2 has given root 0, and this rank root 1"
		if err := c.Bcast(nil, c.Rank()/3); c.Rank() == 3 && (err == nil || !strings.Contains(err.Error(), want)) {
			t.Errorf("got %v, want %q", err, want)
		}
	}, devicetest.TCP(), patient)
}
