package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/mpiwire/mpiwire/device"
)

// firstMessage has rank 0 ask each other rank in turn, over a link that does not exist yet,
// and prints the median time until the empty answer.
func firstMessage(c *device.Comm) {
	buf := slices.Repeat([]byte{1}, number(0))
	if c.Rank() > 0 {
		got(c.Recv(buf, device.AnySource, 0)) // naming rank 0 would make the link
		must(c.Send(nil, 0, 0))
		return
	}
	time.Sleep(100 * time.Millisecond) // for the others to finish starting
	var times []time.Duration
	for peer := 1; peer < c.Size(); peer++ {
		start := time.Now()
		got(c.Sendrecv(buf, peer, 0, nil, peer, 0))
		times = append(times, time.Since(start))
	}
	slices.Sort(times)
	fmt.Println(times[len(times)/2].Microseconds(), "µs")
}
