// Package launch starts the ranks of a job by way of the MPICH_* variables, and sees them to their end.
//
// The launcher never starts a rank itself. It runs a copy of its own executable on each host, this
// one included, as an agent (agent.go), and sends it orders (protocol.go). An agent ends its ranks,
// and all that they have started, when its connection ends. So nothing outlives the launcher.
package launch

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/mpiwire/mpiwire/bootstrap"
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
	Apps      []App
	ShmGroup  int // 0: all the ranks of a host
	BindCores bool
	Label     bool
	KeepGoing bool
	Timeout   time.Duration
	SSH       []string // the client and its options; if nil, plain ssh, and none for a job on this host alone
	Srun      bool     // the hosts are Slurm's, so srun reaches them

	Stdin          *os.File // may be nil
	Stdout, Stderr *os.File
}

// App is one of a job's programs. Its ranks follow those of the one before.
type App struct {
	Command []string // an executable or a Go package, and its arguments
	Ranks   int      // 0: one for each slot of Hosts
	Hosts   []Host   // none: where the one before has left off or, for the first, this host
	Env     []string
	Dir     string
}

// run is a job under way.
type run struct {
	Job
	id       string
	settings bootstrap.Settings // as the ranks will read them
	places   []place
	local    bool // all ranks are on this host, and write to our own files unless they are labelled
	agents   map[string]*agentConn
	events   chan event
	signals  chan os.Signal
	output   *output
	witness  *witness
	muster   *muster
	inputOK  chan struct{}

	running  int // ranks
	starting int // hosts
	occupied int // hosts that have processes
	status   int
	ending   bool
	killed   bool           // SIGKILL has been sent
	signaled syscall.Signal // the last one passed on that ends a process, or 0
	timeout  <-chan time.Time
	escalate <-chan time.Time
	next     syscall.Signal
}

// Run runs a job and returns its exit status: that of the first rank to fail.
func Run(job Job) (int, error) {
	places, err := job.place()
	if err != nil {
		return 1, err
	}
	r := &run{
		Job: job, id: rand.Text(), places: places, local: job.isLocal(places), agents: map[string]*agentConn{},
		events: make(chan event), signals: make(chan os.Signal, 16), inputOK: make(chan struct{}, 1),
	}
	r.settings, _ = bootstrap.ReadSettings(bootstrap.NewEnv(slices.Concat(os.Environ(), job.Apps[0].Env))) // the ranks report a mistake
	r.muster = newMuster(len(places), r.settings)
	signal.Notify(r.signals, unignored(passedOn)...)
	defer signal.Stop(r.signals)
	interrupted, stop := signal.NotifyContext(context.Background(), unignored(enders)...)
	defer stop()
	toldToEnd, tellToEnd := context.WithCancel(interrupted)
	defer tellToEnd()
	r.output = newOutput(job.Stdout, job.Stderr, job.Label, toldToEnd.Done())

	folder := new(guardedFolder)
	defer folder.close()
	programs, err := r.programs(interrupted, folder)
	if err != nil {
		return 1, err
	}
	if r.Timeout > 0 {
		r.timeout = time.After(r.Timeout)
		time.AfterFunc(r.Timeout, tellToEnd)
	}
	restoreModes := saveModes(job.Stdin, job.Stdout)
	if err = r.openAgents(programs); err == nil {
		r.startRanks()
		r.supervise()
	}
	r.closeAgents()
	if r.witness.close(); r.status != 0 {
		restoreModes()
	}
	if err != nil || r.output.dropped {
		return cmp.Or(r.status, 1), err
	}
	return r.status, nil
}

func (r *run) supervise() {
	orphaned := watchGoRun()
	r.output.signals, r.output.pass = r.signals, r.pass
	defer func() { r.output.signals = nil }()
	var lingering <-chan time.Time
	for r.running > 0 || r.occupied > 0 {
		if r.running == 0 && lingering == nil {
			lingering = time.After(killGrace) // for such as a filter that a rank has piped its output to
		}
		select {
		case e := <-r.events:
			if r.handle(e); r.killed {
				r.escalate = time.After(killGrace) // the hosts are still delivering
			}
		case sig := <-r.signals:
			r.pass(sig.(syscall.Signal))
		case <-r.muster.slow:
			if !r.ending {
				r.output.say(r.muster.delay())
			}
		case <-r.muster.stuck:
			r.giveUp(1, fmt.Sprintf("every rank has been in Init for %v (MPIWIRE_TIMEOUT)", r.settings.Timeout))
		case <-r.timeout:
			r.giveUp(TimeoutStatus, fmt.Sprintf("the job has run for its -timeout of %v", r.Timeout))
		case <-lingering:
			if !r.ending {
				r.output.say(fmt.Sprintf("ending the processes that have outlived the ranks by %v", killGrace))
				r.end(0)
			}
		case <-orphaned:
			r.end(1)
		case <-r.escalate:
			if r.killed && (!r.local || r.running == 0) {
				return // a host does not answer, or a process cannot be killed
			}
			r.signal(signalOrder{Signal: r.next})
			r.killed, r.next, r.escalate = r.next == syscall.SIGKILL, syscall.SIGKILL, time.After(killGrace)
		}
	}
}

func (r *run) handle(e event) {
	switch e.Kind {
	case eventStdout, eventStderr:
		r.output.write(e)
	case eventInput:
		r.inputOK <- struct{}{}
	case eventStarted:
		r.starting--
	case eventEmpty:
		r.occupied--
	case eventEntered, eventJoined, eventExit:
		if e.Kind == eventExit {
			r.exited(e)
		}
		if cause := r.muster.note(e); cause != "" && !r.ending && r.signaled == 0 {
			r.output.say(cause)
			r.end(1)
		} else if cause != "" {
			r.end(1)
		}
	case eventFailure:
		r.output.say(string(e.Data))
		r.end(1)
	case eventNeed, eventReady:
	}
}

func (r *run) exited(e event) {
	r.running--
	if r.signaled != 0 && e.Number == 128+int(r.signaled) {
		r.status = e.Number // another rank may have failed of this one's end, and exited sooner
	}
	switch {
	case e.Number == 0:
	case r.ending:
		r.status = cmp.Or(r.status, e.Number)
	case r.KeepGoing:
		r.output.say(fmt.Sprintf("rank %d %s; the others go on", e.Rank, e.Data))
		r.status = cmp.Or(r.status, e.Number)
	default:
		r.output.say(fmt.Sprintf("rank %d %s", e.Rank, e.Data))
		r.end(e.Number)
	}
}

// giveUp has each rank say what it waits for, and ends the job.
func (r *run) giveUp(status int, why string) {
	if !r.ending {
		r.output.say(why)
		r.signal(signalOrder{Signal: syscall.SIGQUIT})
		r.end(status)
	}
}

// end winds the job down, unless that has begun.
func (r *run) end(status int) {
	r.status = cmp.Or(r.status, status)
	if !r.ending {
		r.ending, r.next, r.escalate = true, syscall.SIGTERM, time.After(endGrace)
		if r.signaled != 0 { // a wrapper may have died of it, while its program is still tidying up
			r.next, r.escalate = syscall.SIGKILL, time.After(killGrace)
		}
	}
}
