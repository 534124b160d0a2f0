// Package launch starts the ranks of a job, on this host or through ssh, by way of the MPICH_*
// variables, and sees them to their end.
package launch

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"
)

const (
	// endGrace is how long ranks have to end by themselves, and then to obey SIGTERM.
	endGrace = 300 * time.Millisecond
	// killGrace is how long they have between SIGTERM, or a signal passed on, and SIGKILL.
	killGrace = 3 * time.Second
	// TimeoutStatus is the exit status of a job that ran out of time, as with timeout(1).
	TimeoutStatus = 124
)

// Job says what to run, and where.
type Job struct {
	Command   []string // an executable or a Go package, and its arguments
	Ranks     int      // 0: one for each slot of Hosts
	Hosts     []Host   // none: this host, without ssh
	ShmGroup  int      // 0: all the ranks of a host
	Env       []string
	Dir       string
	BindCores bool
	Label     bool
	KeepGoing bool
	Timeout   time.Duration
	SSH       []string // the client and its options

	Stdin          io.Reader
	Stdout, Stderr *os.File
}

// run is a job under way.
type run struct {
	Job
	places  []place
	sites   map[string]site
	events  chan event
	output  *output
	env     []string
	running int
	started bool // the ranks after the first

	status   int
	ending   bool
	killed   bool           // SIGKILL has been sent
	signaled syscall.Signal // the last one passed on that ends a process, or 0
	timeout  <-chan time.Time
	escalate <-chan time.Time
	next     syscall.Signal
	inputOK  chan struct{}

	tellToEnd func() // ends the output's patience with a reader that has stopped
}

// Run runs a job and returns its exit status: that of the first rank to fail.
func Run(job Job) (int, error) {
	places, err := job.place()
	if err != nil {
		return 1, err
	}
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT,
		syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGTSTP, syscall.SIGCONT)
	defer signal.Stop(signals)
	interrupted, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	toldToEnd, tellToEnd := context.WithCancel(interrupted)
	defer tellToEnd()
	r := &run{
		Job: job, places: places, sites: map[string]site{}, events: make(chan event), inputOK: make(chan struct{}, 1),
		output: newOutput(job.Stdout, job.Stderr, job.Label, toldToEnd.Done()), tellToEnd: tellToEnd,
		env: []string{
			"MPICH_JOBID=" + rand.Text(), "MPIWIRE_SECRET=" + rand.Text(), "MPICH_NPROC=" + strconv.Itoa(len(places)),
		},
	}
	folder, err := newGuardedFolder()
	if err != nil {
		return 1, err
	}
	defer folder.close()
	defer r.closeSites()
	if err := r.openSites(folder, signals); err != nil {
		return 1, err
	}
	r.startRank(0, "MPICH_ROOTHOST="+r.rootHost(), "MPICH_ROOTPORT=-1")
	go r.feedInput(r.siteOf(0))
	if r.supervise(signals); r.output.dropped {
		return cmp.Or(r.status, 1), nil
	}
	return r.status, nil
}

func (r *run) siteOf(rank int) site { return r.sites[r.places[rank].host] }

// rootHost is loopback unless the job has several hosts.
func (r *run) rootHost() string {
	if len(r.sites) == 1 {
		return "127.0.0.1"
	}
	return r.siteOf(0).(*remote).address
}

func (r *run) startRank(rank int, rootEnv ...string) {
	p := r.places[rank]
	spec := rankSpec{Rank: rank, Core: -1, Env: append(append(rootEnv, r.env...),
		"MPICH_IPROC="+strconv.Itoa(rank), "MPICH_SHM_LOW="+strconv.Itoa(p.shmLow), "MPICH_SHM_HIGH="+strconv.Itoa(p.shmHigh))}
	if r.BindCores {
		spec.Core = p.localRank
	}
	r.running++
	r.siteOf(rank).start(spec)
}

// startOthers starts the ranks after the first. A port of 0 means that rank 0 never called Init.
func (r *run) startOthers(port int) {
	if r.started || r.ending {
		return
	}
	r.started = true
	root := "MPICH_ROOT=" + net.JoinHostPort(r.rootHost(), strconv.Itoa(port))
	for rank := 1; rank < len(r.places); rank++ {
		r.startRank(rank, root)
	}
}

func (r *run) supervise(signals <-chan os.Signal) {
	slow, orphaned := time.After(5*time.Second), watchGoRun()
	for r.running > 0 {
		select {
		case e := <-r.events:
			if r.handle(e); r.killed {
				r.escalate = time.After(killGrace) // the hosts are still delivering
			}
		case sig := <-signals:
			r.pass(sig.(syscall.Signal))
		case <-slow:
			if !r.started && !r.ending && len(r.places) > 1 {
				r.output.say("rank 0 has not called Init yet; the other ranks start when it does")
			}
		case <-r.timeout:
			r.output.say(fmt.Sprintf("the job has run for its -timeout of %v", r.Timeout))
			r.signal(syscall.SIGQUIT) // each rank says what it was waiting for
			r.end(TimeoutStatus)
		case <-orphaned:
			r.end(1)
		case <-r.escalate:
			if r.killed && len(r.Hosts) > 0 {
				return // a host does not answer; closing its connection ends its ranks
			}
			r.signal(r.next)
			r.killed, r.next, r.escalate = r.next == syscall.SIGKILL, syscall.SIGKILL, time.After(killGrace)
		}
	}
}

func (r *run) handle(e event) {
	switch e.Kind {
	case eventStdout, eventStderr:
		r.output.write(e)
	case eventPort:
		r.startOthers(e.Number)
	case eventInput:
		r.inputOK <- struct{}{}
	case eventExit:
		r.running--
		r.exited(e)
	case eventFailure:
		r.output.say(string(e.Data))
		r.end(1)
	case eventNeed, eventReady:
	}
}

func (r *run) exited(e event) {
	r.output.flush(e.Rank)
	if r.signaled != 0 && e.Number == 128+int(r.signaled) {
		r.status = e.Number // another rank may have failed of this one's end, and exited sooner
	}
	switch {
	case e.Number == 0:
		r.startOthers(0)
	case r.ending:
		r.status = cmp.Or(r.status, e.Number)
	case r.KeepGoing && r.started:
		r.output.say(fmt.Sprintf("rank %d %s; the others go on", e.Rank, e.Data))
		r.status = cmp.Or(r.status, e.Number)
	default:
		r.output.say(fmt.Sprintf("rank %d %s", e.Rank, e.Data))
		r.end(e.Number)
	}
}

// end winds the job down, unless that has begun.
func (r *run) end(status int) {
	r.status = cmp.Or(r.status, status)
	if !r.ending {
		r.ending, r.next, r.escalate = true, syscall.SIGTERM, time.After(endGrace)
	}
}

func (r *run) pass(sig syscall.Signal) {
	r.signal(sig)
	switch sig {
	case syscall.SIGTSTP:
		time.Sleep(100 * time.Millisecond)             // for the order to reach other hosts
		_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP) // cannot fail
	case syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP:
		// Ranks may take their time over the first. A second is not asked.
		if r.signaled != 0 {
			r.next, r.escalate = syscall.SIGKILL, time.After(0)
		}
		r.signaled = sig
		if !r.started && len(r.places) > 1 {
			r.end(128 + int(sig))
		}
	default:
	}
}

func (r *run) signal(sig syscall.Signal) {
	for _, s := range r.sites {
		s.signal(sig)
	}
}

// feedInput sends one piece at a time, so that a rank that does not read holds nothing else up.
func (r *run) feedInput(to site) {
	defer to.input(nil)
	buf := make([]byte, 64<<10)
	for r.Stdin != nil {
		n, err := r.Stdin.Read(buf)
		if n > 0 {
			to.input(bytes.Clone(buf[:n]))
			<-r.inputOK
		}
		if err != nil {
			return
		}
	}
}

func (r *run) closeSites() {
	closed := make(chan struct{})
	for _, s := range r.sites {
		go func() { s.close(); closed <- struct{}{} }()
	}
	for open := len(r.sites); open > 0; {
		select {
		case <-closed:
			open--
		case e := <-r.events:
			if e.Kind == eventStdout || e.Kind == eventStderr {
				r.output.write(e)
			}
		}
	}
	for rank := range r.places {
		r.output.flush(rank)
	}
}
