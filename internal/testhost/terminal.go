package testhost

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// Terminal is an interactive shell on a pseudo-terminal. All that it starts ends with the test.
type Terminal struct {
	*Process
	keyboard *os.File
	read     int // how much of the output Shows has passed
}

// Terminal opens one on the host. The words are variables for its environment.
func (h *Host) Terminal(t testing.TB, env ...string) *Terminal {
	t.Helper()
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = master.Close() })
	number, err := unix.IoctlGetUint32(int(master.Fd()), unix.TIOCGPTN)
	if err == nil {
		err = unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0)
	}
	if err != nil {
		t.Fatal(err)
	}
	shell := fmt.Sprintf("exec setsid --ctty sh -i <>/dev/pts/%d >&0 2>&0", number)
	p := Start(t, h.Command(append(env, "PS1=ready>", "unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", shell)...))
	go func() { _, _ = io.Copy(p, master) }() // until the shell has gone
	terminal := &Terminal{Process: p, keyboard: master}
	if !terminal.Shows("ready>", Patience) {
		t.Fatalf("the shell did not start:\n%s", p.Output())
	}
	return terminal
}

// Type presses keys.
func (t *Terminal) Type(keys string) { _, _ = t.keyboard.WriteString(keys) }

// Shows reports whether the pattern appears in time, after what it has found before.
func (t *Terminal) Shows(pattern string, within time.Duration) bool {
	re := regexp.MustCompile(pattern)
	for deadline := time.Now().Add(within); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		if found := re.FindStringIndex(t.Output()[t.read:]); found != nil {
			t.read += found[1]
			return true
		}
	}
	return false
}
