package main

import (
	"errors"
	"flag"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/mpiwire/mpiwire/device"
	"github.com/mpiwire/mpiwire/internal/cli"
	"github.com/mpiwire/mpiwire/internal/picture"
)

const usage = `Usage:
  netpipe [flags]                  measure; with no job in the environment, it starts its own ranks
  netpipe plot [-o FILE] NP.OUT...  draw runs, NetPIPE's own too, in one picture

The first and the last rank play ping-pong at each size. A row of the output file is bytes,
Mbps (of 2^20 bits) and seconds one way. The table also has the distribution of one-way times.`

const (
	maxSize    = 1 << 36
	maxOffset  = 1 << 20
	maxWindow  = 1 << 16
	maxRepeats = 1 << 30
)

type options struct {
	low, high, perturbation int
	repeats                 int
	trial                   time.Duration

	stream, bothWays, touch bool
	window                  int
	coldCache, integrity    bool
	sendOffset, recvOffset  int
	prepost, burst          bool
	synchronous, anySource  bool
	pairs, matrix           bool

	out, hdr, plot string
	json           bool
}

func parseOptions(args []string) *options {
	o := &options{trial: 100 * time.Millisecond}
	flags := cli.NewFlags("netpipe", usage)
	flags.IntVar(&o.low, "l", 1, "the first size, in bytes")
	flags.IntVar(&o.high, "u", 10_000_000, "the last size")
	flags.IntVar(&o.perturbation, "p", 3, "also measure this many bytes either side of each size")
	flags.IntVar(&o.repeats, "n", 0, "repeats in each trial (default: what takes 0.1 s)")
	flags.StringVar(&o.out, "o", "np.out", "the output `file`")
	flags.BoolVar(&o.stream, "s", false, "stream one way, and take the receiver's time")
	flags.BoolVar(&o.bothWays, "2", false, "send both ways at once, and count both")
	flags.BoolVar(&o.coldCache, "I", false, "defeat the cache: use other memory for each message")
	flags.BoolVar(&o.integrity, "i", false, "check every byte, and measure nothing")
	flags.Func("O", "the send and receive buffers' offsets from a page, as `s,r`", o.setOffsets)
	flags.BoolVar(&o.prepost, "a", false, "post each receive early")
	flags.BoolVar(&o.burst, "B", false, "post a whole trial's receives early")
	flags.BoolVar(&o.synchronous, "S", false, "use synchronous sends")
	flags.BoolVar(&o.anySource, "z", false, "receive from any source")
	flags.BoolVar(&o.touch, "touch", false, "write each message before sending it, and read it on arrival")
	flags.IntVar(&o.window, "window", 0, "keep `N` messages in flight, for bandwidth and message rate")
	quick := flags.Bool("quick", false, "short trials: a whole sweep in about 5 s")
	flags.BoolVar(&o.pairs, "pairs", false, "run rank i of n against rank i+n/2, all at once, and report the slowest pair")
	flags.BoolVar(&o.matrix, "matrix", false, "measure every pair of ranks in turn, at 8 bytes and 1 MiB, or at -l and -u")
	flags.BoolVar(&o.json, "json", false, "print JSON in place of the table")
	flags.StringVar(&o.hdr, "hdr", "", "write the distributions to this HdrHistogram log `file`")
	flags.StringVar(&o.plot, "plot", "", "draw the results to this `file`, .png or .svg")
	cli.Parse(flags, splitAttached(args))
	if *quick {
		o.trial = 8 * time.Millisecond
	}
	given := map[string]bool{}
	flags.Visit(func(f *flag.Flag) { given[f.Name] = true })
	if o.integrity && !given["p"] {
		o.perturbation = 0
	}
	if o.matrix {
		o.useMatrixSizes(given)
	}
	if err := o.check(); err != nil {
		cli.Misuse(flags, err)
	}
	return o
}

// splitAttached turns -u1024, which NetPIPE takes, into -u 1024.
func splitAttached(args []string) (split []string) {
	for _, arg := range args {
		if len(arg) > 2 && arg[0] == '-' && strings.ContainsAny(arg[1:2], "lupnO") && '0' <= arg[2] && arg[2] <= '9' {
			split = append(split, arg[:2], arg[2:])
		} else {
			split = append(split, arg)
		}
	}
	return split
}

func (o *options) useMatrixSizes(given map[string]bool) {
	if !given["l"] {
		o.low = min(8, o.high)
	}
	if !given["u"] {
		o.high = max(1<<20, o.low)
	}
	o.out, o.trial = "", min(o.trial, 20*time.Millisecond)
}

func (o *options) setOffsets(text string) error {
	send, recv, both := strings.Cut(text, ",")
	if !both {
		recv = send
	}
	var sendErr, recvErr error
	o.sendOffset, sendErr = strconv.Atoi(strings.TrimSpace(send))
	o.recvOffset, recvErr = strconv.Atoi(strings.TrimSpace(recv))
	if sendErr != nil || recvErr != nil || min(o.sendOffset, o.recvOffset) < 0 || max(o.sendOffset, o.recvOffset) > maxOffset {
		return fmt.Errorf("give two numbers from 0 to %d, such as 1,3", maxOffset)
	}
	return nil
}

func (o *options) check() error {
	switch {
	case o.low < 1 || o.high < o.low || o.high > maxSize:
		return fmt.Errorf("the sizes must keep to 1 <= -l <= -u <= %d", maxSize)
	case o.perturbation < 0:
		return errors.New("-p must not be negative")
	case o.repeats < 0 || o.repeats > maxRepeats:
		return fmt.Errorf("-n must be from 1 to %d", maxRepeats)
	case o.burst && o.repeats > maxBurst:
		return fmt.Errorf("with -B, -n must be at most %d", maxBurst)
	case o.window < 0 || o.window > maxWindow:
		return fmt.Errorf("-window must be from 1 to %d", maxWindow)
	case o.stream && o.bothWays:
		return errors.New("-s is one way and -2 is both: choose one")
	case o.window > 0 && (o.stream || o.burst):
		return errors.New("-window goes with neither -s nor -B")
	case o.matrix && (o.pairs || o.integrity || o.hdr != ""):
		return errors.New("-matrix goes with none of -pairs, -i and -hdr")
	case o.integrity && (o.plot != "" || o.hdr != ""):
		return errors.New("-i measures nothing for -plot or -hdr")
	case o.integrity && o.burst:
		return errors.New("-B receives a whole trial into one buffer, so -i cannot check it")
	}
	return picture.CheckName(o.plot)
}

// checkJob finds what is wrong before the work starts.
func (o *options) checkJob(c *device.Comm) error {
	switch {
	case c.Size() < 2:
		return errors.New("netpipe needs at least two ranks")
	case o.pairs && c.Size()%2 != 0:
		return errors.New("-pairs needs an even number of ranks")
	case c.Rank() == 0:
		return cli.Writable(o.out, o.hdr, o.plot)
	}
	return nil
}
