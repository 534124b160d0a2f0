package testhost

import (
	"bytes"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Patience bounds every wait. It is there to end a hang, not to time anything.
const Patience = 3 * time.Minute

// Process is a running command. It is killed when the test ends.
type Process struct {
	t     testing.TB
	cmd   *exec.Cmd
	ended chan struct{}

	mu     sync.Mutex
	output bytes.Buffer
}

// Command is like a line of shell: leading NAME=value words go into the environment.
// No job's variables are inherited.
func Command(words ...string) *exec.Cmd {
	var env []string
	for _, entry := range os.Environ() {
		if !strings.HasPrefix(entry, "MPI") && !strings.HasPrefix(entry, "PMI") && !strings.HasPrefix(entry, "SLURM") {
			env = append(env, entry)
		}
	}
	for strings.Contains(words[0], "=") {
		env, words = append(env, words[0]), words[1:]
	}
	cmd := exec.Command(words[0], words[1:]...)
	cmd.Env, cmd.WaitDelay = env, 5*time.Second
	return cmd
}

// Start starts a command, in a folder of its own unless it has one.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, cmd: cmd, ended: make(chan struct{})}
	if cmd.Stdout, cmd.Stderr = p, p; cmd.Dir == "" {
		cmd.Dir = t.TempDir()
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		_ = cmd.Wait() // the state says it all
		close(p.ended)
	}()
	t.Cleanup(func() {
		p.Signal(syscall.SIGKILL)
		<-p.ended
	})
	return p
}

func (p *Process) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(data)
}

// Output is all that the process has printed, on either stream.
func (p *Process) Output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

// Pid is the process's id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Dir is the process's working folder.
func (p *Process) Dir() string { return p.cmd.Dir }

// Signal sends a signal, unless the process has ended.
func (p *Process) Signal(sig os.Signal) { _ = p.cmd.Process.Signal(sig) }

// Ended reports whether the process has.
func (p *Process) Ended() bool {
	select {
	case <-p.ended:
		return true
	default:
		return false
	}
}

// Await waits until the output matches, and returns the submatches.
func (p *Process) Await(pattern string) (found []string) {
	p.t.Helper()
	re := regexp.MustCompile(pattern)
	Eventually(func() bool {
		ended := p.Ended()
		found = re.FindStringSubmatch(p.Output())
		return ended || found != nil
	})
	if found == nil {
		p.t.Fatalf("%v did not print %q:\n%s", p.cmd.Args, pattern, p.Output())
	}
	return found
}

// Wait returns the exit status, or -1 for a signal.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.ended:
	case <-time.After(Patience):
		p.Signal(syscall.SIGQUIT) // a rank then says what it waits for
		time.Sleep(time.Second)
		p.t.Fatalf("%v hangs:\n%s", p.cmd.Args, p.Output())
	}
	return p.cmd.ProcessState.ExitCode()
}

// Exits waits for the process, and checks its status and that its output matches each pattern.
func (p *Process) Exits(status int, patterns ...string) *Process {
	p.t.Helper()
	if got := p.Wait(); got != status {
		p.t.Fatalf("%v: exit status %d, want %d:\n%s", p.cmd.Args, got, status, p.Output())
	}
	for _, pattern := range patterns {
		p.Await(pattern)
	}
	return p
}

// Eventually reports whether the condition comes true within Patience.
func Eventually(condition func() bool) bool {
	for deadline := time.Now().Add(Patience); !condition(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}
