package launch

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// guardScript waits for its standard input to end, which happens however the launcher does.
// It leads the process group of the ranks and of whatever they start.
const guardScript = `trap '' INT TERM HUP QUIT USR1 USR2 TSTP; echo; read _; rm -rf -- "$1"; kill -s KILL 0`

// guardedFolder is a private folder and a process group. Neither outlives this process.
type guardedFolder struct {
	path  string
	guard *exec.Cmd
	alive io.Closer
}

func newGuardedFolder() (*guardedFolder, error) {
	path, err := os.MkdirTemp("", "mpiwire-")
	if err != nil {
		return nil, err
	}
	return guardFolder(path)
}

func guardFolder(path string) (f *guardedFolder, err error) {
	f = &guardedFolder{path: path, guard: exec.Command("/bin/sh", "-c", guardScript, "mpiwire-guard", path)}
	f.guard.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	ready, err := f.guard.StdoutPipe()
	if err == nil {
		f.alive, err = f.guard.StdinPipe()
	}
	if err == nil {
		err = f.guard.Start()
	}
	if err != nil {
		_ = os.RemoveAll(path)
		return nil, fmt.Errorf("starting the job's guard: %w", err)
	}
	_, _ = ready.Read(make([]byte, 1)) // its trap is set
	return f, nil
}

// member makes a process join the group.
func (f *guardedFolder) member() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pgid: f.guard.Process.Pid}
}

// signal cannot reach a stranger: the guard is not reaped before close, so the group's id is ours.
func (f *guardedFolder) signal(sig syscall.Signal) { _ = syscall.Kill(-f.guard.Process.Pid, sig) }

func (f *guardedFolder) close() {
	_ = os.RemoveAll(f.path)
	f.signal(syscall.SIGKILL)
	_ = f.guard.Wait() // it was killed
	_ = f.alive.Close()
}

// watchGoRun returns a channel that gets a value if our parent is go run, and dies.
// The user then takes that process for the launcher.
func watchGoRun() <-chan struct{} {
	parent := os.Getppid()
	if name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", parent)); strings.TrimSpace(string(name)) != "go" {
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
