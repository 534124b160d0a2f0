package launch

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/mpiwire/mpiwire/bootstrap"
	"github.com/mpiwire/mpiwire/internal/sys"
)

func (a *agent) startRanks(o *start) {
	environments := map[int][]string{}
	for app, p := range a.Programs {
		env := bootstrap.NewEnv(slices.Concat(ranksEnvironment().List(), p.Env, o.Env))
		env["MPIWIRE_LAUNCHER_PID"] = strconv.Itoa(os.Getpid())
		if dir, err := filepath.Abs(p.Dir); err == nil && p.Dir != "" {
			env["PWD"] = dir
		}
		for _, name := range rankVariables {
			delete(env, name)
		}
		environments[app] = slices.Clip(env.List())
	}
	var cores []int
	var bindErr error
	if o.Bind {
		cores, bindErr = claimCores(len(o.Ranks))
	}
	for i, spec := range o.Ranks {
		err := bindErr
		if cores != nil {
			err = sys.Bind(cores[i]) // a child inherits its thread's binding
		}
		if err == nil {
			err = a.startRank(spec, environments[spec.App])
		}
		if err != nil {
			go a.report(event{Kind: eventExit, Rank: spec.Rank, Number: 127, Data: fmt.Appendf(nil, "could not start: %v", err)})
		}
		if i == 0 {
			a.children.leaveTerminal()
		}
	}
	go func() {
		a.report(event{Kind: eventStarted})
		a.children.awaitAll()
		a.report(event{Kind: eventEmpty})
	}()
}

var rankVariables = [...]string{"MPICH_IPROC", "MPICH_SHM_LOW", "MPICH_SHM_HIGH"}

func (a *agent) startRank(spec rankSpec, env []string) error {
	for i, value := range [...]int{spec.Rank, spec.ShmLow, spec.ShmHigh} {
		env = append(env, rankVariables[i]+"="+strconv.Itoa(value))
	}
	stdin, err := a.stdinOf(spec.Rank)
	if err != nil {
		return err
	}
	defer func() { _ = stdin.Close() }()
	files := []uintptr{stdin.Fd(), uintptr(syscall.Stdout), uintptr(syscall.Stderr)}
	pipes := &relay{rank: spec.Rank, wholeLines: a.WholeLines, report: a.report}
	defer pipes.started()
	if a.Relay {
		if files[1], files[2], err = pipes.attach(); err != nil {
			return err
		}
	}
	return a.children.spawn(a.Programs[spec.App], env, files, func(state syscall.WaitStatus) {
		pipes.finish()
		a.progress.drain() // what the rank has told us comes before its end
		a.report(exitEvent(spec.Rank, state))
	})
}

func exitEvent(rank int, state syscall.WaitStatus) event {
	if state.Signaled() {
		return event{eventExit, rank, 128 + int(state.Signal()), []byte("was ended by " + unix.SignalName(state.Signal()))}
	}
	return event{eventExit, rank, state.ExitStatus(), fmt.Appendf(nil, "exited with status %d", state.ExitStatus())}
}

// stdinOf gives a local rank 0 the launcher's own input, so that what it does not read stays unread.
func (a *agent) stdinOf(rank int) (*os.File, error) {
	switch {
	case rank > 0:
		return os.Open(os.DevNull)
	case a.local:
		return os.Stdin, nil
	}
	theirs, ours, err := os.Pipe()
	if err == nil {
		go a.feed(ours)
	}
	return theirs, err
}

func (a *agent) feed(stdin io.WriteCloser) {
	defer func() { _ = stdin.Close() }()
	for data := <-a.inputs; len(data) > 0; data = <-a.inputs {
		if _, err := stdin.Write(data); err != nil {
			return
		}
		a.report(event{Kind: eventInput})
	}
}
