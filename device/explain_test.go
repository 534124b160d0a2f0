package device_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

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
		"has called Bcast with root 1 (8 bytes)": {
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

func TestRanksThatWaitInDifferentCollectivesFindOut(t *testing.T) {
	oneApart := func(odd, others func(*device.Comm) error) func(*device.Comm) error {
		return func(c *device.Comm) error {
			if c.Rank() == 1 {
				return odd(c)
			}
			return others(c)
		}
	}
	alltoall := func(c *device.Comm) error {
		_, _, err := device.Alltoall(c, nil, make([][]int, c.Size()))
		return err
	}
	for _, mistake := range []struct {
		ranks int
		want  string
		call  func(*device.Comm) error
	}{
		{2, "has called Bcast with root", func(c *device.Comm) error { return c.Bcast(nil, 1-c.Rank()) }},
		{2, "has called Bcast with root", func(c *device.Comm) error { return c.Bcast(make([]byte, mib), c.Rank()) }},
		{5, "has called Bcast with root", func(c *device.Comm) error { return c.Bcast(make([]byte, 4*mib), c.Rank()) }},
		{2, "has called Gather with root", func(c *device.Comm) error {
			_, _, err := device.Gather(c, nil, make([]byte, mib), 1-c.Rank())
			return err
		}},
		{16, "has called Alltoall (int)", oneApart(alltoall, (*device.Comm).Barrier)},
		{16, "has called Alltoall (int)", oneApart((*device.Comm).Barrier, alltoall)},
		// Rank 1 sends its part to rank 2, who does not want it, and then waits for rank 0, who waits for that part.
		{3, "rank 1 has called Reduce with root 2 (8 bytes, int, Sum)", func(c *device.Comm) error {
			err := device.Reduce(c, []int{1}, []int{0}, device.Sum, c.Rank()%2*2)
			return errors.Join(err, c.Bcast(nil, 0))
		}},
	} {
		for _, group := range []int{1, mistake.ranks} {
			t.Run(fmt.Sprint(mistake.ranks, " ranks in groups of ", group), func(t *testing.T) {
				t.Parallel()
				errs := make([]error, mistake.ranks)
				devicetest.Run(t, mistake.ranks, func(_ *testing.T, c *device.Comm) { errs[c.Rank()] = mistake.call(c) },
					devicetest.ShmGroup(group), patient)
				if slices.Contains(errs, nil) || !strings.Contains(fmt.Sprint(errs), mistake.want) {
					t.Errorf("got %v, want an error on each rank, and %q", errs, mistake.want)
				}
			})
		}
	}
}

// Where hosts interleave, the two kinds of reduction take different trees.
func TestRanksThatWaitInDifferentReductionsFindOut(t *testing.T) {
	for _, choice := range []int{0b0001, 0b0100, 0b0110} { // a bit for each rank
		t.Run(fmt.Sprintf("%04b", choice), func(t *testing.T) {
			t.Parallel()
			devicetest.Run(t, 4, func(t *testing.T, world *device.Comm) {
				c, err := world.Split(0, world.Rank()%2)
				ok(t, err)
				if sum := []int{1}; choice>>c.Rank()&1 == 0 {
					err = device.Allreduce(c, sum, sum, device.Sum)
				} else {
					err = device.AllreduceFunc(c, sum, sum, func(a, b int) int { return a + b })
				}
				if err == nil || !strings.Contains(err.Error(), "Allreduce (8 bytes, int, a function)") {
					t.Errorf("got %v", err)
				}
				_ = world.Barrier() // a rank that finalized would give the others an error of another kind
			}, devicetest.ShmGroup(2), patient)
		})
	}
}

func TestALongWaitInACollectiveIsNoMistake(t *testing.T) {
	t.Parallel()
	devicetest.Run(t, 4, func(t *testing.T, c *device.Comm) {
		if c.Rank() == 2 {
			time.Sleep(700 * time.Millisecond) // the others ask meanwhile, from this call and the next
		}
		ok(t, device.Reduce(c, []int{1}, []int{0}, device.Sum, 0))
		ok(t, c.Barrier())
		if c.Rank() == 2 {
			time.Sleep(700 * time.Millisecond) // now they ask from sends
		}
		for _, root := range []int{0, 1} {
			ok(t, c.Bcast(make([]byte, 4*mib), root))
		}
	}, devicetest.TCP(), patient)
}

// In a binomial tree of four, rank 3 hears from rank 2 whether the root is 0 or 1.
func TestAnotherRootIsNamed(t *testing.T) {
	devicetest.Run(t, 4, func(t *testing.T, c *device.Comm) {
		const want = "rank 3 has called Bcast with root 1 (0 bytes), and rank 2 has called Bcast with root 0"
		if err := c.Bcast(nil, c.Rank()/3); c.Rank() == 3 && (err == nil || !strings.Contains(err.Error(), want)) {
			t.Errorf("got %v, want %q", err, want)
		}
	}, devicetest.TCP(), patient)
}
