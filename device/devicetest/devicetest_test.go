package devicetest_test

import (
	"os"
	"os/exec"
	"regexp"
	"testing"
	"time"

	"github.com/mpiwire/mpiwire/device"
	"github.com/mpiwire/mpiwire/device/devicetest"
)

const mistakeVariable = "DEVICETEST_MISTAKE"

// In each, rank 0 waits for rank 1, which does something else.
var mistakes = map[string]struct {
	act  func(t *testing.T, c *device.Comm)
	want string
}{
	"fatal": {func(t *testing.T, _ *device.Comm) { t.Fatal("no good") }, `FAIL: \S+/rank_1 .*\n.*no good`},
	"panic": {func(*testing.T, *device.Comm) { panic("boom") }, `FAIL: \S+/rank_1 .*\n.*panic: boom`},
	"abort": {func(_ *testing.T, c *device.Comm) { c.Abort(4) }, `rank 1 aborted the job with exit code 4`},
	"mistyped tag": {
		func(_ *testing.T, c *device.Comm) { _ = c.Ssend([]byte("abc"), 0, 24) },
		`(?s)deadlock.*Recv at \S+devicetest_test.go:\d+, for .*from rank 1, tag 42\n.*unmatched message: 3 bytes from rank 1, tag 24`,
	},
}

// A test that is to fail needs a process of its own.
func TestAFailureNamesItsRankAndReleasesTheOthers(t *testing.T) {
	if name := os.Getenv(mistakeVariable); name != "" {
		devicetest.Run(t, 2, func(t *testing.T, c *device.Comm) {
			if c.Rank() == 1 {
				mistakes[name].act(t, c)
			} else if _, err := c.Recv(nil, 1, 42); err != nil {
				t.Error("released:", err)
			}
		}, devicetest.Patience(500*time.Millisecond))
		return
	}
	for name, mistake := range mistakes {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run", t.Name(), "-test.timeout", "1m")
		cmd.Env = append(os.Environ(), mistakeVariable+"="+name)
		output, _ := cmd.CombinedOutput()
		for _, want := range []string{mistake.want, "released:"} {
			if cmd.ProcessState.ExitCode() != 1 || !regexp.MustCompile(want).Match(output) {
				t.Errorf("%s: want exit status 1 and %q, got %v:\n%s", name, want, cmd.ProcessState, output)
			}
		}
	}
}

func TestSyncMakesSendsWaitForTheirMatch(t *testing.T) {
	devicetest.Run(t, 1, func(t *testing.T, c *device.Comm) {
		send := c.Isend(nil, 0, 0)
		if _, done, _ := send.Test(); done {
			t.Fatal("the send did not wait")
		}
		if err := device.WaitAll(c.Irecv(nil, 0, 0), send); err != nil {
			t.Fatal(err)
		}
	}, devicetest.Sync())
}
