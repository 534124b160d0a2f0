package launch

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/mpiwire/mpiwire/internal/codec"
)

// agentArgument makes the executable an agent. For a local one, the numbers of its two pipes follow.
const agentArgument = "mpiwire-agent"

// ServeIfAgent must come first in a program that launches jobs. If a launcher has started
// this process as its agent, ServeIfAgent does that work and exits.
func ServeIfAgent() {
	if len(os.Args) < 2 || os.Args[1] != agentArgument {
		return
	}
	runtime.LockOSThread() // ranks die with the thread that has started them
	local := len(os.Args) == 4
	a := &agent{local: local, children: adoptChildren(local), inputs: make(chan []byte, 1)}
	// Catching a signal, unlike ignoring it, is not inherited.
	signal.Notify(make(chan os.Signal, 1), unignored(append(passedOn, syscall.SIGPIPE))...)
	if a.local {
		a.serve(inheritedPipe(os.Args[2]), inheritedPipe(os.Args[3]))
	} else {
		fmt.Println("\n" + agentGreeting + ownAddress())
		a.serve(os.Stdin, os.Stdout)
	}
	a.exit()
}

func inheritedPipe(number string) *os.File {
	fd, _ := strconv.Atoi(number) // the launcher wrote it
	syscall.CloseOnExec(fd)
	return os.NewFile(uintptr(fd), "launcher")
}

// ownAddress is the one that ssh reached, which is better than a name that may be an alias of ssh's.
func ownAddress() string {
	// Under srun, the variable tells of the user's login on another host.
	if fields := strings.Fields(os.Getenv("SSH_CONNECTION")); len(fields) == 4 && os.Getenv("SLURM_STEP_NUM_TASKS") == "" {
		if addr, err := netip.ParseAddr(fields[2]); err == nil && !addr.IsLoopback() {
			return addr.WithZone("").String()
		}
	}
	name, _ := os.Hostname()
	return cmp.Or(name, "localhost")
}

// agent runs one host's ranks.
type agent struct {
	local    bool
	children *children
	inputs   chan []byte

	setup
	lacking  int // programs
	started  bool
	root     *rootPort
	progress *progressSocket

	mu     sync.Mutex
	events io.Writer
}

func (a *agent) serve(orders io.Reader, events io.Writer) {
	a.events = events
	silence := time.AfterFunc(time.Hour, a.exit)
	for suspended := false; ; {
		o, err := codec.Read[order](orders)
		if err != nil {
			return
		}
		if o.Signal != nil {
			suspended = o.Signal.Signal == syscall.SIGSTOP
		}
		// Before the start there are no ranks to end, and a large program may take long to arrive.
		if silence.Stop(); !a.local && !suspended && (o.Start != nil || a.started) {
			a.started = true
			silence.Reset(silenceLimit)
		}
		if err := a.obey(o); err != nil {
			a.report(event{Kind: eventFailure, Data: []byte(err.Error())})
		}
	}
}

func (a *agent) exit() {
	a.children.sweep()
	os.Exit(0)
}

func (a *agent) report(e event) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if codec.Write(a.events, e) != nil {
		go a.exit() // the launcher has gone
	}
}

func (a *agent) obey(o order) error {
	switch {
	case o.Setup != nil:
		a.setup = *o.Setup
		for app := range a.Programs {
			if err := a.findProgram(app); err != nil {
				return err
			}
		}
		return a.getReady()
	case o.Binary != nil:
		if err := a.storeProgram(o.Binary); err != nil {
			return err
		}
		return a.getReady()
	case o.Start != nil:
		a.startRanks(o.Start)
	case o.Signal != nil:
		a.children.signal(*o.Signal)
	case o.Input != nil || o.EndsIn:
		a.inputs <- o.Input
	}
	return nil
}

// findProgram uses this host's own copy if it has the launcher's bytes, or the launcher has none.
func (a *agent) findProgram(app int) (err error) {
	p := a.Programs[app]
	defer func() { a.Programs[app] = p }()
	if _, err := os.Stat(p.Dir); err != nil && p.Dir != "" {
		if !p.DirIsDefault {
			return fmt.Errorf("-wdir: %w", err)
		}
		p.Dir = ""
	}
	if p.Digest == nil {
		if p.Path, err = exec.LookPath(p.Path); err == nil {
			p.Path, err = filepath.Abs(p.Path)
		}
		return err
	}
	own := p
	if own.load(); !bytes.Equal(own.Digest, p.Digest) {
		a.lacking++
		a.report(event{Kind: eventNeed, Number: app})
	}
	return nil
}

// storeProgram puts it beside the agent's own executable, in the folder that agentScript removes.
func (a *agent) storeProgram(binary *binaryOrder) error {
	p := a.Programs[binary.App]
	p.Path = filepath.Join(filepath.Dir(os.Args[0]), strconv.Itoa(binary.App), filepath.Base(p.Path))
	a.Programs[binary.App] = p
	a.lacking--
	if err := os.Mkdir(filepath.Dir(p.Path), 0o700); err != nil {
		return err
	}
	return os.WriteFile(p.Path, binary.Content, 0o700)
}

func (a *agent) getReady() (err error) {
	if a.lacking > 0 {
		return nil
	}
	ready := event{Kind: eventReady}
	if a.HasRoot {
		if a.root, err = reserveRootPort(a.Ports); err != nil {
			return fmt.Errorf("finding a port for rank 0: %w", err)
		}
		ready.Number = a.root.number
	}
	a.progress, err = listenForProgress(a.JobID, func(e event) {
		if e.Rank == 0 && a.root != nil {
			a.root.share()
		}
		a.report(e)
	})
	if err == nil {
		a.report(ready)
	}
	return err
}
