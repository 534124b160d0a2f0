// Package devicetest runs the ranks of a job inside a test's own process, over real shared memory
// and real TCP, so that the race detector, coverage and a debugger see all of them.
package devicetest

import (
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mpiwire/mpiwire/bootstrap"
	"github.com/mpiwire/mpiwire/device"
	"github.com/mpiwire/mpiwire/internal/node"
)

// Option changes how [Run] sets a job up.
type Option func(*options)

type options struct {
	group    int
	patience time.Duration
	settings bootstrap.Settings
}

// TCP connects all ranks by TCP on loopback, in place of shared memory.
func TCP() Option { return ShmGroup(1) }

// ShmGroup plays a cluster: each k ranks in turn share memory, and the groups talk by TCP.
func ShmGroup(k int) Option { return func(o *options) { o.group = max(k, 1) } }

// Sync makes every send synchronous, which turns a reliance on buffering into a deadlock.
func Sync() Option { return func(o *options) { o.settings.Sync = true } }

// NoSingleCopy sends large messages through the shared ring, as where the kernel forbids more.
func NoSingleCopy() Option { return func(o *options) { o.settings.NoSingleCopy = true } }

// Patience is how long every rank may be blocked, with no message moving, before that counts as a
// deadlock. The default is 3 seconds. Raise it if a rank's other goroutines take longer to release it.
func Patience(d time.Duration) Option { return func(o *options) { o.patience = d } }

// Run calls f for each of n ranks at once, each in a subtest named after its rank, and then
// finalizes them. When a rank stops early (by t.Fatal, t.Skip, a panic or Abort) or returns having
// failed, the others' calls return errors. A deadlock fails the test with each rank's report.
func Run(t *testing.T, n int, f func(t *testing.T, c *device.Comm), opts ...Option) {
	t.Helper()
	o := options{group: n, patience: 3 * time.Second, settings: bootstrap.DefaultSettings()}
	o.settings.PreferSingleCopy = true // so that a test takes the same paths on every processor
	for _, opt := range opts {
		opt(&o)
	}
	if n < 1 {
		t.Fatalf("devicetest: a job needs at least one rank, not %d", n)
	}
	j := &job{t: t, nodes: make([]*node.Node, n)}
	defer j.close()
	if err := j.start(o); err != nil {
		t.Fatalf("devicetest: %v", err)
	}
	var ranks sync.WaitGroup
	for rank := range n {
		ranks.Go(func() { j.runRank(rank, f) })
	}
	finished := make(chan struct{})
	go func() { ranks.Wait(); close(finished) }()
	j.watch(finished, o.patience)
}

type job struct {
	t        *testing.T
	nodes    []*node.Node
	released atomic.Bool
}

func (j *job) start(o options) error {
	id, size := rand.Text(), len(j.nodes)
	errs := make([]error, size)
	var starting sync.WaitGroup
	for rank := range size {
		low := rank / o.group * o.group
		description := &bootstrap.Job{
			Launcher: "devicetest", Rank: rank, Size: size, ID: id, Secret: id,
			Root: bootstrap.Root{Local: true}, Settings: o.settings,
			Shm:  bootstrap.Range{Low: low, High: low + o.group - 1},
			Log:  slog.New(slog.DiscardHandler),
			Warn: func(text string) { j.t.Logf("rank %d %s", rank, text) },
		}
		host := node.Host{InProcess: true, Exit: func(int) { runtime.Goexit() }, Aborted: func(by, code int) {
			if !j.released.Swap(true) {
				j.t.Errorf("rank %d aborted the job with exit code %d", by, code)
			}
		}}
		starting.Go(func() { j.nodes[rank], errs[rank] = node.Start(description, host) })
	}
	starting.Wait()
	return errors.Join(errs...)
}

func (j *job) runRank(rank int, f func(*testing.T, *device.Comm)) {
	c, ran := node.NewWorld(j.nodes[rank]).(*device.Comm), false
	j.t.Run(fmt.Sprintf("rank %d", rank), func(t *testing.T) {
		ran = true
		// In a goroutine of its own, f can end by Goexit without taking the test binary with it.
		returned := false
		var body sync.WaitGroup
		body.Go(func() {
			defer func() {
				if cause := recover(); cause != nil {
					t.Errorf("panic: %v\n%s", cause, debug.Stack())
				}
			}()
			f(t, c)
			returned = true
		})
		if body.Wait(); !returned || t.Failed() {
			j.release(fmt.Errorf("rank %d has stopped the test", rank))
		} else if err := c.Finalize(); err != nil && !errors.Is(err, device.ErrFinalized) && !j.released.Load() {
			t.Errorf("Finalize: %v", err)
		}
	})
	if !ran {
		j.release(fmt.Errorf("rank %d was left out by the -run or -skip flag", rank))
	}
}

// release makes every rank's calls fail with the cause.
func (j *job) release(cause error) {
	j.released.Store(true)
	for _, n := range j.nodes {
		n.Engine.Refuse(cause) // first on every rank, so that none blames a closed link
	}
	for _, n := range j.nodes {
		n.Engine.Close(cause)
	}
	j.close()
}

func (j *job) close() {
	for _, n := range j.nodes {
		if n != nil {
			n.Close()
		}
	}
}

// watch returns when the ranks have finished, which it brings about if they deadlock.
func (j *job) watch(finished <-chan struct{}, patience time.Duration) {
	const samples = 10
	ticker := time.NewTicker(max(patience/samples, time.Millisecond))
	defer ticker.Stop()
	var last uint64
	for still := 0; still < samples; {
		select {
		case <-finished:
			return
		case <-ticker.C:
		}
		blocked, events := true, uint64(0)
		for _, n := range j.nodes {
			activity := n.Engine.Activity()
			blocked, events = blocked && activity.Blocked, events+activity.Events
		}
		if still++; !blocked || events != last || j.released.Load() {
			still, last = 0, events
		}
	}
	report := fmt.Sprintf("deadlock: no message has moved for %v", patience)
	for rank, n := range j.nodes {
		report += fmt.Sprintf("\nrank %d %s", rank, n.Engine.Report())
	}
	j.t.Error(report)
	j.release(errors.New("the job is deadlocked"))
	select {
	case <-finished:
	case <-time.After(patience):
		fmt.Fprintln(os.Stderr, report) // a rank is stuck elsewhere too, and the test's log may never be printed
		<-finished
	}
}
