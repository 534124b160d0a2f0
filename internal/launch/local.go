package launch

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// ownEnvironment leaves out what a launcher inside another job must not pass on to its own ranks.
func ownEnvironment() []string {
	outer := []string{"MPICH_ROOT", "MPICH_ROOTHOST", "MPICH_ROOTPORT", "MPICH_EXTRA", "MPIWIRE_BOOTSTRAP", "MPIWIRE_CLAIMED"}
	return slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains(outer, name)
	})
}

// local runs ranks as children of this process.
type local struct {
	program        program
	folder         *guardedFolder
	stdout, stderr *os.File
	report         func(event)
	inputs         chan []byte
	running        sync.WaitGroup

	mu     sync.Mutex
	ranks  []*os.Process
	killed bool
}

func newLocal(p program, folder *guardedFolder, stdout, stderr *os.File, report func(event)) *local {
	return &local{program: p, folder: folder, stdout: stdout, stderr: stderr, report: report, inputs: make(chan []byte, 1)}
}

func (l *local) start(spec rankSpec) {
	l.running.Go(func() {
		exit := event{Kind: eventExit, Rank: spec.Rank}
		var how string
		exit.Number, how = l.run(spec)
		exit.Data = []byte(how)
		l.report(exit)
	})
}

func (l *local) run(spec rankSpec) (status int, how string) {
	cmd := l.command(spec)
	var portWatch sync.WaitGroup
	ended := make(chan struct{})
	if spec.Rank == 0 {
		portFile := filepath.Join(l.folder.path, "port")
		cmd.Env = append(cmd.Env, "MPICH_EXTRA="+portFile)
		portWatch.Go(func() { l.watchPort(portFile, ended) })
		if stdin, err := cmd.StdinPipe(); err == nil {
			go l.feed(stdin)
		}
	}
	defer portWatch.Wait()
	defer close(ended)
	pipes := &relay{rank: spec.Rank, report: l.report}
	defer pipes.finish()
	var err error
	if l.program.Relay {
		err = pipes.attach(cmd)
	}
	if err == nil {
		err = l.spawn(cmd, spec.Core)
	}
	if pipes.started(); err != nil {
		return 127, fmt.Sprintf("could not start: %v", err)
	}
	_ = cmd.Wait() // the state says it all
	if state, ok := cmd.ProcessState.Sys().(syscall.WaitStatus); ok && state.Signaled() {
		return 128 + int(state.Signal()), "was ended by " + unix.SignalName(state.Signal())
	}
	return cmd.ProcessState.ExitCode(), fmt.Sprintf("exited with status %d", cmd.ProcessState.ExitCode())
}

func (l *local) command(spec rankSpec) *exec.Cmd {
	return &exec.Cmd{
		Path: l.program.Path, Args: l.program.Args, Dir: l.program.Dir,
		Env:    slices.Concat(ownEnvironment(), l.program.Env, spec.Env, []string{"MPIWIRE_LAUNCHER_PID=" + strconv.Itoa(os.Getpid())}),
		Stdout: l.stdout, Stderr: l.stderr, SysProcAttr: l.folder.member(),
	}
}

// spawn starts a process, on one core unless that is negative.
func (l *local) spawn(cmd *exec.Cmd, core int) error {
	if core >= 0 {
		// A child inherits its thread's binding. Left locked, the thread ends with this goroutine.
		runtime.LockOSThread()
		if err := bindThread(core); err != nil {
			return fmt.Errorf("binding to a core: %w", err)
		}
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ranks = append(l.ranks, cmd.Process); l.killed {
		_ = cmd.Process.Kill() // fails only if it has ended
	}
	return nil
}

func bindThread(core int) error {
	var allowed, chosen unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return err
	}
	for cpu, skip := 0, core%allowed.Count(); chosen.Count() == 0; cpu++ {
		if allowed.IsSet(cpu) {
			if skip--; skip < 0 {
				chosen.Set(cpu)
			}
		}
	}
	return unix.SchedSetaffinity(0, &chosen)
}

func (l *local) watchPort(path string, ended <-chan struct{}) {
	for pause := 200 * time.Microsecond; ; pause = min(pause*5/4, 50*time.Millisecond) {
		content, _ := os.ReadFile(path) // not there yet
		if digits, whole := strings.CutSuffix(string(content), "\n"); whole {
			port, _ := strconv.Atoi(digits)
			l.report(event{Kind: eventPort, Number: port})
			return
		}
		select {
		case <-ended:
			return
		case <-time.After(pause):
		}
	}
}

func (l *local) input(data []byte) { l.inputs <- data }

func (l *local) feed(stdin io.WriteCloser) {
	defer func() { _ = stdin.Close() }()
	for data := <-l.inputs; len(data) > 0; data = <-l.inputs {
		if _, err := stdin.Write(data); err != nil {
			return
		}
		l.report(event{Kind: eventInput})
	}
}

// signal reaches the ranks' children too, but SIGKILL would end the guard before its work.
func (l *local) signal(sig syscall.Signal) {
	if sig != syscall.SIGKILL {
		l.folder.signal(sig)
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.killed = true
	for _, rank := range l.ranks {
		_ = rank.Kill() // fails only if it has ended
	}
}

func (l *local) close() {
	l.signal(syscall.SIGKILL)
	l.running.Wait()
}
