// Workloads is mpiwire's side of the benchmarks. Each argument is NAME:SIZE, and for each, rank 0
// prints "result NAME:SIZE NANOSECONDS". ../twin does the same in C: change the two together.
package main

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mpiwire/mpiwire/device"
)

const (
	trials    = 5
	trialTime = 20 * time.Millisecond
	cacheLine = 64
)

// rank is the state that a workload's steps share.
type rank struct {
	*device.Comm
	me, peer, size, root int
	out, in              []byte
	requests             []device.Request
	checksum             byte
	tidyUp               func() // or nil
}

// workload makes a step, and says how many reported units one is.
type workload func(r *rank) (step func(), units int)

func main() {
	device.Main(func(c *device.Comm) error {
		for _, spec := range os.Args[1:] {
			name, digits, _ := strings.Cut(spec, ":")
			size, err := strconv.Atoi(digits)
			var prepare workload
			for _, table := range []map[string]workload{twinned, ownCalls, states} {
				if table[name] != nil {
					prepare = table[name]
				}
			}
			if err != nil || prepare == nil {
				return fmt.Errorf("%s is not NAME:SIZE of a workload", spec)
			}
			r := &rank{Comm: c, me: c.Rank(), peer: 1 - c.Rank(), size: size}
			step, units := prepare(r)
			if step == nil {
				continue // it sits this one out
			}
			if seconds := r.measure(step) / float64(units); r.me == 0 {
				fmt.Printf("result %s %.2f\n", spec, seconds*1e9)
			}
			if r.tidyUp != nil {
				r.tidyUp()
			}
		}
		return nil
	})
}

// must is what MPI_ERRORS_ARE_FATAL is to the twin.
func must(err error) {
	if err != nil {
		panic(err)
	}
}

func got[T any](value T, err error) T {
	must(err)
	return value
}

// allocate gives each direction room for that many messages.
func (r *rank) allocate(messages int) {
	r.out, r.in = bytes.Repeat([]byte{1}, r.size*messages+cacheLine), bytes.Repeat([]byte{1}, r.size*messages+cacheLine)
	r.out, r.in = r.out[:r.size*messages], r.in[:r.size*messages]
}

func (r *rank) run(step func(), steps int) float64 {
	must(r.Barrier())
	start := time.Now()
	for range steps {
		step()
	}
	seconds := []float64{time.Since(start).Seconds()}
	must(device.Allreduce(r.Comm, seconds, seconds, device.Max))
	return seconds[0]
}

// measure returns the median trial's seconds for a step.
func (r *rank) measure(step func()) float64 {
	steps := 1
	r.run(step, 2)
	for r.run(step, steps) < trialTime.Seconds()/2 {
		steps *= 2
	}
	times := make([]float64, trials)
	for i := range times {
		times[i] = r.run(step, steps) / float64(steps)
	}
	slices.Sort(times)
	return times[trials/2]
}
