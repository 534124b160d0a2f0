package launch

import (
	"errors"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mpiwire/mpiwire/internal/sys"
)

// children are an agent's ranks and all that descends from them. A process whose parent dies
// becomes the agent's child, so none can leave the family, whatever group or session it moves to.
type children struct {
	// launchersGroup is the process group that the agent was started in, if it shares a terminal, or 0.
	launchersGroup int
	inGroup        bool // the agent is still there
	// gone is closed when all ranks have been started, and no child is left.
	gone chan struct{}

	mu         sync.Mutex
	ranks      map[int]func(syscall.WaitStatus) // by process id; not reaped yet
	ending     bool
	allStarted bool
}

func adoptChildren(local bool) *children {
	c := &children{ranks: map[int]func(syscall.WaitStatus){}, gone: make(chan struct{})}
	if group := syscall.Getpgrp(); local && group != os.Getpid() {
		c.launchersGroup, c.inGroup = group, true
	} else if !local {
		_ = syscall.Setpgid(0, 0) // so that a rank's kill 0 spares the remote shell
	}
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // every kernel that we run on has it
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, syscall.SIGCHLD)
	go func() {
		for range exits {
			c.reap()
		}
	}()
	return c
}

// spawn starts a rank in the agent's process group. As a group's leader, a rank that runs setsid would fork and exit.
func (c *children) spawn(p program, env []string, files []uintptr, exited func(syscall.WaitStatus)) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ending {
		return errors.New("the job has ended")
	}
	pid, err := syscall.ForkExec(p.Path, p.Args, &syscall.ProcAttr{
		Dir: p.Dir, Env: env, Files: files, Sys: &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL},
	})
	if err != nil {
		return &os.PathError{Op: "exec", Path: p.Path, Err: err}
	}
	c.ranks[pid] = exited
	return nil
}

// leaveTerminal takes the agent out of reach of a signal that kills the launcher's whole group.
func (c *children) leaveTerminal() {
	if c.inGroup {
		_, _ = syscall.Setsid() // fails only for the leader of a group
		c.inGroup = false
	}
}

// awaitAll follows the last spawn. It returns when no child is left.
func (c *children) awaitAll() {
	c.mu.Lock()
	c.allStarted = true
	c.mu.Unlock()
	c.reap()
	<-c.gone
}

// reap collects the children that have ended, and reports whether any is left.
func (c *children) reap() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		var state syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &state, syscall.WNOHANG, nil)
		if pid <= 0 {
			none := errors.Is(err, syscall.ECHILD)
			if none && c.allStarted {
				c.allStarted = false
				close(c.gone)
			}
			return !none
		}
		if exited := c.ranks[pid]; exited != nil {
			delete(c.ranks, pid)
			go exited(state)
		}
	}
}

// signal reaches each descendant once. Where /proc does not show them, it reaches only the ranks.
func (c *children) signal(o signalOrder) {
	c.mu.Lock()
	defer c.mu.Unlock()
	family, err := sys.Descendants()
	if err != nil {
		for pid := range c.ranks {
			group, _ := syscall.Getpgid(pid)
			family = append(family, sys.Process{Pid: pid, Group: group})
		}
	}
	// Parents come first, so a wrapper does not go on to another program when its first one dies.
	for _, p := range recipients(family, o.Signal) {
		if !o.ReachedGroup || p.Group != c.launchersGroup {
			_ = syscall.Kill(p.Pid, o.Signal) // it may have ended
		}
	}
}

// recipients leaves out those that a launcher among them will pass the signal on to. A signal that
// is not meant to end the job also spares those that would die of it, if others take it.
func recipients(family []sys.Process, sig syscall.Signal) []sys.Process {
	if !slices.Contains(passedOn, os.Signal(sig)) {
		return family
	}
	passesOn := map[int]bool{}
	for _, p := range family {
		passesOn[p.Parent] = passesOn[p.Parent] || p.Name == "exe" && strings.Contains(p.Title(), agentArgument)
	}
	family = slices.DeleteFunc(family, func(p sys.Process) bool {
		passesOn[p.Pid] = passesOn[p.Pid] || passesOn[p.Parent]
		return passesOn[p.Parent]
	})
	if slices.Contains(enders, os.Signal(sig)) || sig == syscall.SIGABRT || !slices.ContainsFunc(family, func(p sys.Process) bool { return p.Catches(sig) }) {
		return family
	}
	return slices.DeleteFunc(family, func(p sys.Process) bool { return !p.Catches(sig) })
}

// sweep kills until nothing is left, since a process may start another before it dies.
func (c *children) sweep() {
	c.mu.Lock()
	c.ending = true
	c.mu.Unlock()
	for deadline := time.Now().Add(killGrace); c.reap() && time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		c.signal(signalOrder{Signal: syscall.SIGKILL})
	}
}
