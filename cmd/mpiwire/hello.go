package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/mpiwire/mpiwire/device"
	"github.com/mpiwire/mpiwire/internal/cli"
)

const helloUsage = `Usage: LAUNCHER mpiwire hello [flags]

The first thing to run on a new cluster. It prints the launcher found, the numbers of tasks and
hosts, and rank 0's time in Init, in the first barrier and in Finalize.`

func hello(args []string) {
	flags := cli.NewFlags("mpiwire hello", helloUsage)
	verbose := flags.Bool("v", false, "trace the bootstrap, and list each rank's host, URIs and transports")
	all := flags.Bool("all", false, "check a message between every pair of ranks")
	cli.Parse(flags, args)
	if *verbose {
		cli.Check(flags, os.Setenv("MPIWIRE_DEBUG", "1"))
	}
	clock := time.Now()
	lap := func() time.Duration {
		elapsed := time.Since(clock).Round(time.Microsecond)
		clock = time.Now()
		return elapsed
	}
	var times string
	device.Main(func(c *device.Comm) error {
		initTime := lap()
		if err := c.Barrier(); err != nil {
			return err
		}
		if c.Rank() == 0 {
			times = fmt.Sprintf("Init %v, first barrier %v", initTime, lap())
			fmt.Printf("launcher %s, tasks %d, hosts %d\n", c.Launcher(), c.Size(), countHosts(c))
		}
		if *verbose {
			if err := listRanks(c); err != nil {
				return err
			}
		}
		if *all {
			if err := checkPairs(c); err != nil {
				return err
			}
		}
		lap()
		return nil
	})
	if times != "" {
		fmt.Printf("%s, Finalize %v\n", times, lap())
	}
}

func countHosts(c *device.Comm) int {
	hosts := map[string]bool{}
	for _, peer := range c.Stats() {
		hosts[peer.Host] = true
	}
	return len(hosts)
}

// peersBy counts the ranks from first on that the caller reaches by a transport.
func peersBy(c *device.Comm, transport device.Transport, first int) (count int) {
	for rank := first; rank < c.Size(); rank++ {
		if c.Transport(rank) == transport {
			count++
		}
	}
	return count
}

func listRanks(c *device.Comm) error {
	counts, _, err := device.Gather(c, nil, []int{peersBy(c, device.SHM, 0), peersBy(c, device.TCP, 0)}, 0)
	if err != nil || c.Rank() != 0 {
		return err
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "rank\thost\tshm peers\ttcp peers\tURIs")
	for rank, peer := range c.Stats() {
		_, _ = fmt.Fprintf(table, "%d\t%s\t%d\t%d\t%s\n", rank, peer.Host, counts[2*rank], counts[2*rank+1], strings.Join(peer.URIs, " "))
	}
	return table.Flush()
}

func checkPairs(c *device.Comm) error {
	me, size := c.Rank(), c.Size()
	sent, heard := make([][2]int, size), make([][2]int, size)
	var requests []device.Request
	for rank := range size {
		sent[rank] = [2]int{me, rank}
		requests = append(requests, c.Irecv(device.Bytes(heard[rank][:]), rank, 0), c.Isend(device.Bytes(sent[rank][:]), rank, 0))
	}
	err := device.WaitAll(requests...)
	for rank, message := range heard {
		if err == nil && message != [2]int{rank, me} {
			err = errors.Join(err, fmt.Errorf("the message from rank %d arrived as %v", rank, message))
		}
	}
	if err != nil {
		return err
	}
	pairs := []int{peersBy(c, device.SHM, me), peersBy(c, device.TCP, me)}
	if err := device.Reduce(c, pairs, pairs, device.Sum, 0); err != nil || me != 0 {
		return err
	}
	fmt.Printf("all pairs answered: %d by shm, %d by tcp\n", pairs[0], pairs[1])
	return nil
}
