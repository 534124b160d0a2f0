package main

import (
	"encoding/binary"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/mpiwire/mpiwire/device"
	"github.com/mpiwire/mpiwire/internal/traffic"
)

func cpuTime() time.Duration {
	var usage syscall.Rusage
	must(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// memoryMiB reads a figure in kB from a file in /proc/self.
func memoryMiB(file, field string) float64 {
	match := regexp.MustCompile(field + `:\s+(\d+) kB`).FindSubmatch(got(os.ReadFile("/proc/self/" + file)))
	return got(strconv.ParseFloat(string(match[1]), 64)) / 1024
}

// idle has one rank wait in a call while the other sleeps outside the library.
func idle(c *device.Comm) {
	const nap = 3 * time.Second
	must(c.Barrier())
	before := cpuTime()
	if c.Rank() == 0 {
		time.Sleep(nap)
	}
	must(c.Barrier())
	share := float64(cpuTime()-before) / float64(nap)
	fmt.Printf("waiting took %.2f%% of a core\n", 100*share)
	check(share < 0.01, "that is too much")
}

// overlap has each side in turn compute, with no call, until the other has finished a large message.
func overlap(c *device.Comm) {
	buf := traffic.Pattern(1, 16*mib)
	for busy := range 2 {
		must(c.Barrier())
		start, finished := time.Now(), fmt.Sprintf("%s/finished%d", os.Args[2], busy)
		var request device.Request
		if c.Rank() == 0 {
			request = c.Isend(buf, 1, 0)
		} else {
			request = c.Irecv(buf, 0, 0)
		}
		for c.Rank() == busy && errOf(os.Stat(finished)) != nil {
			must(traffic.Check(2, traffic.Pattern(2, 4096)))
		}
		if got(request.Wait()); c.Rank() != busy {
			fmt.Printf("16 MiB took %v\n", time.Since(start).Round(time.Millisecond))
			must(os.WriteFile(finished, nil, 0o600))
		}
		must(traffic.Check(1, buf))
	}
}

// compute has rank 0 wake from a long sleep, start something that needs the background, and compute on
// every processor until that has happened. It makes no system call, which would wake Go's monitor.
func compute(c *device.Comm) {
	buf := traffic.Pattern(1, 3*mib)
	must(c.Barrier())
	for round := range 3 {
		if c.Rank() == 1 {
			time.Sleep(400 * time.Millisecond)
			must(c.Send(nil, 0, 0))
			got(c.Recv(buf, 0, 1))
			continue
		}
		wakeUp := c.Irecv(nil, 1, 0)
		if round > 0 {
			<-wakeUp.Done()
		}
		got(wakeUp.Wait())
		send, deadline := c.Isend(buf, 1, 1), time.Now().Add(20*time.Second)
		sent := send.Done()
		var workers sync.WaitGroup
		for range 2 * runtime.GOMAXPROCS(0) {
			workers.Go(func() {
				for time.Now().Before(deadline) {
					select {
					case <-sent:
						return
					default:
					}
				}
				check(false, "the send has stalled")
			})
		}
		workers.Wait()
		got(send.Wait())
	}
}

// overtake has rank 0 send large and synchronous messages, and receive large ones, beside an endless
// stream that a slow link cannot keep up with. Each must finish before the stream has gone far.
func overtake(c *device.Comm) {
	const streamTag, window = 1, 48
	small, large := make([]byte, number(0)), make([]byte, 700_000)
	if c.Rank() == 1 {
		streaming := make(chan struct{})
		go func() {
			for got(c.Recv(small, 0, streamTag)).Len > 0 {
			}
			close(streaming)
		}()
		got(c.Recv(large, 0, 2))
		got(c.Recv(nil, 0, 2))
		must(c.Send(large, 0, 2))
		<-streaming
		return
	}
	var done atomic.Bool
	go func() {
		must(c.Send(large, 1, 2))
		must(c.Ssend(nil, 1, 2))
		got(c.Recv(large, 1, 2))
		done.Store(true)
	}()
	requests := make([]device.Request, window)
	for i := 0; !done.Load(); i++ {
		got(requests[i%window].Wait())
		requests[i%window] = c.Isend(small, 1, streamTag)
		check(i*len(small) < 300*mib, "the stream has starved the rest")
	}
	must(device.WaitAll(requests...))
	must(c.Send(nil, 1, streamTag))
}

func flood(c *device.Comm) {
	count, buf := number(0), traffic.Pattern(1, 1000)
	if c.Rank() == 1 {
		for before := -1; int(c.Stats()[0].MessagesReceived) > max(before, 0) || before <= 0; {
			before = int(c.Stats()[0].MessagesReceived)
			time.Sleep(200 * time.Millisecond) // until flow control has stopped the sender
		}
	}
	for i := range uint64(count) {
		if c.Rank() == 0 {
			must(c.Send(binary.LittleEndian.AppendUint64(buf[:992], i), 1, 0))
			continue
		}
		got(c.Recv(buf, 0, 0))
		check(binary.LittleEndian.Uint64(buf[992:]) == i, "message %d is out of order", i)
		must(traffic.Check(1, buf[:992]))
	}
	peak := memoryMiB("status", "VmHWM")
	fmt.Printf("rank %d peaked at %.0f MiB\n", c.Rank(), peak)
	check(peak < 400, "that is too much")
}

// envelopes queues many sends, past the credit, in front of the one that is wanted first.
func envelopes(c *device.Comm) {
	count, buf := number(0), make([]byte, 1000)
	if c.Rank() == 0 {
		requests := make([]device.Request, count)
		for i := range requests {
			requests[i] = c.Isend(buf, 1, 0)
		}
		must(c.Send(nil, 1, 1))
		must(device.WaitAll(requests...))
		return
	}
	got(c.Recv(nil, 0, 1))
	for range count {
		got(c.Recv(buf, 0, 0))
	}
}

// fair has one rank flood rank 0 until another has had its turns.
func fair(c *device.Comm) {
	const noise, turn, stop, turns = 0, 1, 2, 200
	flooder, other, buf := number(0), number(1), make([]byte, 8)
	switch c.Rank() {
	case flooder:
		for stopped := c.Irecv(nil, 0, stop); ; {
			for range 1000 {
				must(c.Send(buf, 0, noise))
			}
			if _, done, _ := stopped.Test(); done {
				must(c.Send(nil, 0, noise))
				return
			}
		}
	case other:
		for range turns {
			must(c.Ssend(nil, 0, turn))
		}
	case 0:
		for taken := 0; taken < turns; {
			taken += got(c.Recv(buf, device.AnySource, device.AnyTag)).Tag
		}
		must(c.Send(nil, flooder, stop))
		for got(c.Recv(buf, flooder, noise)).Len > 0 {
		}
	}
}

func huge(c *device.Comm) {
	size := number(0)
	var send device.Request
	if c.Rank() == 0 {
		send = c.Isend(traffic.Pattern(1, size), c.Size()-1, 0)
	}
	if c.Rank() == c.Size()-1 {
		buf := make([]byte, size)
		check(got(c.Recv(buf, 0, 0)).Len == size, "wrong length")
		must(traffic.Check(1, buf))
	}
	got(send.Wait())
}

func allToAll(c *device.Comm) {
	size, parts := number(0), make([][]byte, c.Size())
	for rank := range parts {
		parts[rank] = traffic.Pattern(uint64(c.Rank()*c.Size()+rank), size)
	}
	var all []byte
	for range number(1) {
		var err error
		all, _, err = device.Alltoall(c, all[:0], parts)
		must(err)
	}
	for rank := range parts {
		must(traffic.Check(uint64(rank*c.Size()+c.Rank()), all[rank*size:][:size]))
	}
	must(c.Barrier())
	share := []float64{memoryMiB("smaps_rollup", "Pss_Shmem")}
	if must(device.Allreduce(c, share, share, device.Max)); c.Rank() == 0 {
		fmt.Printf("the largest share of segments is %.1f MiB\n", share[0])
	}
	check(share[0] < 8, "that is too much")
}

func bandwidth(c *device.Comm) {
	const count = 8
	buf := make([]byte, 4*mib)
	var start time.Time
	for i := range count + 1 {
		if i == 1 { // after one to warm up
			must(c.Barrier())
			start = time.Now()
		}
		if c.Rank() == 0 {
			must(c.Send(buf, 1, 0))
		} else {
			got(c.Recv(buf, 0, 0))
		}
	}
	must(c.Barrier())
	fmt.Printf("%.2f MB/s\n", count*float64(len(buf))/1e6/time.Since(start).Seconds())
}
