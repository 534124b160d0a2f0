package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/mpiwire/mpiwire/device"
	"github.com/mpiwire/mpiwire/internal/traffic"
)

func killSelf() {
	must(syscall.Kill(os.Getpid(), syscall.SIGKILL))
	select {}
}

// dieIdle has the ranks named by the arguments exit on cue, before anybody has spoken to them.
func dieIdle(c *device.Comm) {
	var victims, survivors []int
	for i := range os.Args[2:] {
		victims = append(victims, number(i))
	}
	for rank := range c.Size() {
		if !slices.Contains(victims, rank) {
			survivors = append(survivors, rank)
		}
	}
	me := slices.Index(survivors, c.Rank())
	wild := c.Irecv(nil, device.AnySource, 5)
	if fmt.Println("ready"); me < 0 {
		<-cue
		os.Exit(0)
	}
	_, err := wild.Wait()
	for range victims[1:] {
		check(err != nil, "a receive from any source outlived a death")
		_, err = c.Recv(nil, device.AnySource, 5)
	}
	fmt.Println("noticed:", err)
	check(slices.Equal(c.Lost(), victims), "lost %v", c.Lost())
	for _, victim := range victims {
		blames(errOf(c.Recv(nil, victim, 0)), victim)
		blames(errOf(c.Probe(victim, 0)), victim)
		blames(c.Send(nil, victim, 0), victim)
	}
	if err := c.Barrier(); len(victims) == 1 {
		blames(err, victims[0])
	}
	got(c.Sendrecv(nil, survivors[(me+1)%len(survivors)], 1, nil, device.AnySource, 1))
}

// dieStreaming kills one rank while rank 0 streams messages to rank 1, and the rest are in a barrier.
func dieStreaming(c *device.Comm) {
	victim, size := number(0), number(1)
	if c.Rank() > 1 {
		blames(c.Barrier(), victim)
		return
	}
	bufs := [][]byte{traffic.Pattern(0, size), traffic.Pattern(1, size)}
	var err error
	for i := 0; err == nil; i++ {
		if c.Rank() == victim && i == 3 {
			time.AfterFunc(time.Duration(os.Getpid()%20)*time.Millisecond, killSelf)
		}
		if c.Rank() == 0 {
			err = c.Send(bufs[i%2], 1, 0)
		} else if _, err = c.Recv(bufs[0], 0, 0); err == nil {
			must(traffic.Check(uint64(i%2), bufs[0]))
		}
	}
	blames(err, victim)
}

func dieFinalizing(c *device.Comm) {
	victim := number(0)
	if c.Rank() == victim {
		fmt.Println("ready")
		go func() { <-cue; killSelf() }()
		return
	}
	blames(errOf(c.Recv(nil, victim, 0)), victim) // its goodbye
	fmt.Println("ready")
	for len(c.Lost()) == 0 {
		time.Sleep(time.Millisecond)
	}
}

func dieAfterSending(c *device.Comm) {
	const count = 200
	for i := 0; i < count && c.Rank() == 1; i++ {
		must(c.Send(traffic.Pattern(uint64(i), 5*i), 0, i))
	}
	if c.Rank() == 1 {
		killSelf()
	}
	for len(c.Lost()) == 0 {
		time.Sleep(time.Millisecond)
	}
	for i := range count {
		buf := make([]byte, 5*i)
		got(c.Recv(buf, 1, device.AnyTag))
		must(traffic.Check(uint64(i), buf))
	}
	blames(errOf(c.Recv(nil, 1, device.AnyTag)), 1)
}

// dieAfterLinking has one rank die as soon as its first send, which makes the link, is complete.
func dieAfterLinking(c *device.Comm) {
	if c.Rank() == number(0) {
		must(c.Send(nil, 1-c.Rank(), 0))
		killSelf()
	}
	if _, err := c.Recv(nil, device.AnySource, 0); err != nil { // it came after the death, and reports that
		got(c.Recv(nil, number(0), 0))
	}
	blames(errOf(c.Recv(nil, number(0), 0)), number(0))
}

// dieUnnoticed has rank 1 die while rank 0, which spreads such news, is stopped. The others learn of
// it by a link, by a dial, or from a rank that has left a collective because of it.
func dieUnnoticed(c *device.Comm) {
	others := got(c.Split(min(c.Rank(), 1), 0))
	if c.Rank() == 2 {
		got(c.Recv(nil, 1, 0))
	} else if c.Rank() == 1 {
		must(c.Send(nil, 2, 0))
	}
	fmt.Println("ready")
	<-cue
	switch c.Rank() {
	case 0:
	case 1:
		killSelf()
	case 2, 3:
		blames(errOf(c.Recv(nil, 1, 0)), 1)
	default:
		err := others.Barrier()
		peer, _ := errors.AsType[*device.PeerError](err)
		check(peer != nil && peer.Rank == 0 && slices.Contains(others.Lost(), 0), "got %v, and Lost is %v", err, others.Lost())
	}
	fmt.Println("noticed")
}

// outlive has the last two ranks send each other large messages until a cue or a failure.
// The test does something to them meanwhile.
func outlive(c *device.Comm) {
	peer := 2*c.Size() - 3 - c.Rank()
	if peer >= c.Size() {
		fmt.Println("ready")
		<-cue
		return
	}
	out, in := make([]byte, 32*mib), make([]byte, 32*mib)
	for i := 0; out[0]|in[0] == 0; i++ {
		if len(cue) > 0 {
			out[0] = 1
		}
		if _, err := c.Sendrecv(out, peer, 0, in, peer, 0); err != nil {
			fmt.Println("failed:", err)
			os.Exit(3)
		}
		if i == 0 {
			fmt.Println("ready")
		}
	}
}
