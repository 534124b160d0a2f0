package launch

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"github.com/mpiwire/mpiwire/internal/sys"
)

// guardScript waits for its standard input to end, which happens however the launcher does.
// It leads the process group of the builds.
const guardScript = `trap '' INT TERM HUP QUIT USR1 USR2 ALRM ABRT TSTP; echo; read _; rm -rf -- "$1"; kill -s KILL 0`

// guardedFolder is a private folder and a process group, once it is open. Neither outlives this process.
type guardedFolder struct {
	path  string
	guard *exec.Cmd
	alive io.Closer
}

func (f *guardedFolder) open() error {
	if f.guard != nil {
		return nil
	}
	path, err := os.MkdirTemp("", "mpiwire-")
	if err != nil {
		return err
	}
	guard := exec.Command("/bin/sh", "-c", guardScript, "mpiwire-guard", path)
	guard.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	ready, err := guard.StdoutPipe()
	if err == nil {
		f.alive, err = guard.StdinPipe()
	}
	if err == nil {
		err = guard.Start()
	}
	if err != nil {
		_ = os.RemoveAll(path)
		return fmt.Errorf("starting the build's guard: %w", err)
	}
	_, _ = ready.Read(make([]byte, 1)) // its trap is set
	f.path, f.guard = path, guard
	return nil
}

// member makes a process join the group.
func (f *guardedFolder) member() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pgid: f.guard.Process.Pid}
}

func (f *guardedFolder) close() {
	if f.guard != nil {
		_ = syscall.Kill(-f.guard.Process.Pid, syscall.SIGKILL) // the guard has not been reaped, so the group is ours
		_ = os.RemoveAll(f.path)
		_ = f.guard.Wait() // it was killed
		_ = f.alive.Close()
	}
}

// watchGoRun returns a channel that gets a value if our parent is go run, and dies.
// The user then takes that process for the launcher.
func watchGoRun() <-chan struct{} {
	parent := os.Getppid()
	if p, _ := sys.Stat(strconv.Itoa(parent)); p.Name != "go" {
		return nil
	}
	orphaned := make(chan struct{}, 1)
	go func() {
		for os.Getppid() == parent {
			time.Sleep(250 * time.Millisecond)
		}
		orphaned <- struct{}{}
	}()
	return orphaned
}
