package launch

import (
	"errors"
	"os"
	"os/signal"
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

	mu     sync.Mutex
	ranks  map[int]func(syscall.WaitStatus) // by process id; not reaped yet
	ending bool
}

func adoptChildren(local bool) *children {
	c := &children{ranks: map[int]func(syscall.WaitStatus){}}
	if group := syscall.Getpgrp(); local && group != os.Getpid() {
		c.launchersGroup, c.inGroup = group, true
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

// spawn starts a rank in a process group of its own, or in the launcher's while the agent is there.
func (c *children) spawn(p program, env []string, files []uintptr, exited func(syscall.WaitStatus)) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ending {
		return errors.New("the job has ended")
	}
	pid, err := syscall.ForkExec(p.Path, p.Args, &syscall.ProcAttr{
		Dir: p.Dir, Env: env, Files: files, Sys: &syscall.SysProcAttr{Setpgid: !c.inGroup, Pdeathsig: syscall.SIGKILL},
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

// reap collects the children that have ended, and reports whether any is left.
func (c *children) reap() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		var state syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &state, syscall.WNOHANG, nil)
		if pid <= 0 {
			return !errors.Is(err, syscall.ECHILD)
		}
		if exited := c.ranks[pid]; exited != nil {
			delete(c.ranks, pid)
			go exited(state)
		}
	}
}

// signal reaches each descendant once. Where /proc does not show them, it reaches the ranks' groups.
func (c *children) signal(o signalOrder) {
	c.mu.Lock()
	defer c.mu.Unlock()
	family, err := sys.Descendants()
	// Parents come first, so a wrapper does not go on to another program when its first one dies.
	for _, p := range family {
		if !o.ReachedGroup || p.Group != c.launchersGroup {
			_ = syscall.Kill(p.Pid, o.Signal) // it may have ended
		}
	}
	if err != nil {
		for pid := range c.ranks {
			if syscall.Kill(-pid, o.Signal) != nil && !o.ReachedGroup {
				_ = syscall.Kill(pid, o.Signal)
			}
		}
	}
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
