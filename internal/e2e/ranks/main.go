// Ranks holds the programs that the end-to-end tests run: ranks NAME ARGS.
// Each checks what it sees, and fails the job if that is wrong.
package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/mpiwire/mpiwire/device"
	"github.com/mpiwire/mpiwire/internal/traffic"
)

const mib = 1 << 20

var programs = map[string]func(c *device.Comm){
	"talk": talk, "soak": soak, "abort": abort, "fail": failOnOne, "stuck": stuck, "child": child, "untidy": untidy,
	"die-idle": dieIdle, "die-streaming": dieStreaming, "die-finalizing": dieFinalizing,
	"die-after-linking": dieAfterLinking, "die-after-sending": dieAfterSending, "nothing": func(*device.Comm) {},
	"outlive": outlive, "idle": idle, "overlap": overlap, "flood": flood, "envelopes": envelopes, "fair": fair,
	"huge": huge, "all-to-all": allToAll, "bandwidth": bandwidth, "few-descriptors": fewDescriptors,
	"first-message": firstMessage, "die-unnoticed": dieUnnoticed, "compute": compute, "overtake": overtake,
	"signals": countSignals, "whoami": whoami,
}

// cue is how a test says when.
var cue = make(chan os.Signal, 8)

func main() {
	signal.Notify(cue, syscall.SIGUSR1)
	if os.Getenv("DENY_SINGLE_COPY") != "" {
		denySingleCopy()
	}
	if os.Getenv("DENY_BIND_TO_DEVICE") != "" {
		denyBindToDevice()
	}
	if rank := os.Getenv("DAWDLE"); rank != "" {
		dawdle(rank)
	}
	device.Main(func(c *device.Comm) error {
		world = c
		programs[os.Args[1]](c)
		return nil
	})
}

func number(i int) int { return got(strconv.Atoi(os.Args[2+i])) }

func must(err error) {
	if err != nil {
		panic(err)
	}
}

func got[T any](value T, err error) T {
	must(err)
	return value
}

func errOf[T any](_ T, err error) error { return err }

func check(ok bool, format string, args ...any) {
	if !ok {
		panic(fmt.Sprintf(format, args...))
	}
}

// world is the communicator that the program was given.
var world *device.Comm

func blames(err error, rank int) {
	peer, ok := errors.AsType[*device.PeerError](err)
	check(ok && peer.Rank == rank, "got %v, want an error that blames rank %d", err, rank)
	check(errors.Is(err, device.ErrFinalized) || slices.Contains(world.Lost(), rank), "got %v, and Lost is %v", err, world.Lost())
}

// talk checks random traffic between all pairs, and prints each link. With an argument, it waits for a cue first.
func talk(c *device.Comm) {
	if len(os.Args) > 2 {
		fmt.Println("ready", c.Stats()[c.Rank()].URIs)
		<-cue
	}
	must(traffic.Plan{Messages: 60, MaxSize: 4 * mib}.Run(c))
	must(c.Barrier()) // its wildcards must not take what follows
	sizes := []int{8, 40 * mib}
	for i, size := range sizes {
		out, in := traffic.Pattern(uint64(i), size), make([]byte, size)
		got(c.Sendrecv(out, (c.Rank()+1)%c.Size(), 0, in, (c.Rank()+c.Size()-1)%c.Size(), 0))
		must(traffic.Check(uint64(i), in))
	}
	for _, peer := range c.Stats() {
		fmt.Printf("link %d-%d %v cards=%d %s\n", c.Rank(), peer.Rank, peer.Transport, peer.Cards, peer.Route)
	}
}

func soak(c *device.Comm) {
	comms := []*device.Comm{c, got(c.Dup()), got(c.Dup())}
	must(c.Barrier())
	fmt.Println("ready")
	go func() {
		for range time.Tick(20 * time.Millisecond) {
			runtime.GC()
		}
	}()
	must(traffic.Plan{Seed: uint64(number(0)), Messages: 400, MaxSize: 12 * mib >> (number(0) % 8), MayDie: true}.Run(comms...))
	if err := c.Finalize(); !errors.As(err, new(*device.PeerError)) {
		must(err)
	}
}

func abort(c *device.Comm) {
	if c.Rank() == number(0) {
		c.Abort(number(1))
	}
	<-cue // never comes
}

func failOnOne(c *device.Comm) {
	must(c.Barrier())
	if c.Rank() == 1 {
		os.Exit(7)
	}
	<-cue // never comes
}

func stuck(c *device.Comm) {
	fmt.Println("ready", os.Getpid())
	switch peer := 1 - c.Rank(); os.Args[2] {
	case "ssend":
		must(c.Ssend(make([]byte, 5), peer, 3))
	case "send":
		must(c.Send(make([]byte, 5), peer, 3))
		got(c.Recv(make([]byte, 5), peer, 3))
	case "tag":
		must(c.Send(make([]byte, 5), peer, 24))
		got(c.Recv(make([]byte, 5), peer, 42))
	case "value":
		got(c.RecvValue(new(int), peer, 6))
	case "alone":
		if c.Rank() == 1 {
			got(c.Recv(nil, device.AnySource, 0))
		}
	case "flood":
		for buf := make([]byte, 60_000); c.Rank() == 0; {
			must(c.Send(buf, 1, 0))
		}
		<-cue
	}
}

func child(c *device.Comm) {
	fmt.Printf("%s is rank %d of %d\n", os.Args[2], c.Rank(), c.Size())
	if os.Args[2] == "parent" {
		cmd := exec.Command(os.Args[0], "child", "child")
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		must(cmd.Run())
	}
}

func whoami(c *device.Comm) {
	must(c.Barrier())
	fmt.Printf("%s %d/%d %s\n", os.Args[2], c.Rank(), c.Size(), os.Getenv("WHO"))
}

func untidy(c *device.Comm) {
	if c.Rank() == 0 {
		c.Isend(make([]byte, 3), 1, 9)
	}
	must(c.Barrier())
}
