package device_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/mpiwire/mpiwire/device"
)

// Each rank passes its number to the next. Run alone, as here, it is a job of one rank.
func Example() {
	device.Main(func(c *device.Comm) error {
		next, mine, got := (c.Rank()+1)%c.Size(), c.Rank(), 0
		_, err := c.Sendrecv(device.Bytes(device.One(&mine)), next, 0, device.Bytes(device.One(&got)), device.AnySource, 0)
		fmt.Printf("rank %d of %d heard from %d\n", c.Rank(), c.Size(), got)
		return err
	})
	// Output: rank 0 of 1 heard from 0
}

func ExampleRecvAppend() {
	device.Main(func(c *device.Comm) error {
		send := c.Isend(device.Bytes([]float64{1.5, 2.5}), c.Rank(), 7)
		numbers, st, err := device.RecvAppend[float64](c, nil, device.AnySource, device.AnyTag)
		if err != nil {
			return err
		}
		fmt.Println(numbers, "with tag", st.Tag)
		return device.WaitAll(send)
	})
	// Output: [1.5 2.5] with tag 7
}

func ExampleAllreduceFunc() {
	type located struct {
		value float64
		rank  int
	}
	device.Main(func(c *device.Comm) error {
		best := []located{{0.25, c.Rank()}}
		err := device.AllreduceFunc(c, best, best, func(a, b located) located {
			if b.value < a.value {
				return b
			}
			return a
		})
		fmt.Println("the least is", best[0].value, "on rank", best[0].rank)
		return err
	})
	// Output: the least is 0.25 on rank 0
}

func ExampleGather() {
	device.Main(func(c *device.Comm) error {
		all, counts, err := device.Gather(c, nil, []int{c.Rank(), 10, 20}, 0)
		if c.Rank() == 0 {
			fmt.Println(all, counts)
		}
		return err
	})
	// Output: [0 10 20] [3]
}

func ExampleComm_WithContext() {
	device.Main(func(c *device.Comm) error {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Millisecond)
		defer cancel()
		_, err := c.WithContext(ctx).Recv(nil, device.AnySource, 0)
		fmt.Println(errors.Is(err, context.DeadlineExceeded), err)
		return nil
	})
	// Output: true rank 0: receive of up to 0 bytes from any rank, tag 0: context deadline exceeded
}

func ExampleComm_BcastValue() {
	device.Main(func(c *device.Comm) error {
		var settings map[string]int
		if c.Rank() == 0 {
			settings = map[string]int{"steps": 100}
		}
		err := c.BcastValue(&settings, 0)
		fmt.Println(settings)
		return err
	})
	// Output: map[steps:100]
}
