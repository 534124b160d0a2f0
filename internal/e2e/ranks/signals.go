package main

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/mpiwire/mpiwire/device"
)

// countSignals waits for a signal on every rank, and then a while for copies of it. Rank 0 prints the counts.
func countSignals(c *device.Comm) {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.Signal(number(0)))
	if must(c.Barrier()); c.Rank() == 0 {
		fmt.Println("listening")
	}
	<-signals
	time.Sleep(300 * time.Millisecond)
	counts := make([]int, c.Size())
	counts[c.Rank()] = 1 + len(signals)
	if must(device.Allreduce(c, counts, counts, device.Sum)); c.Rank() == 0 {
		fmt.Println("counted", counts)
	}
}

// dawdle keeps one rank from Init until it has a cue.
func dawdle(rank string) {
	if rank == os.Getenv("MPICH_IPROC") {
		fmt.Println("dawdling", os.Getpid())
		<-cue
	}
}
