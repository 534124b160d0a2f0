package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/mpiwire/mpiwire/internal/testhost"
)

func TestRunLaysOutRanks(t *testing.T) {
	for flags, want := range map[string]string{"-np 4": "6 by shm, 0", "-n 4 -shm-group 2": "2 by shm, 4", "-n 4 -shm-group 1": "0 by shm, 6"} {
		run := start(t, "%s run %s %[1]s hello -all -v", mpiwire, flags).Exits(0, "launcher mpich, tasks 4, hosts 1", want, `Init \S+ first barrier \S+ Finalize`)
		if regexp.MustCompile(`tcp6?://[^1]`).MatchString(run.Output()) {
			t.Errorf("it listens beyond loopback:\n%s", run.Output())
		}
	}
}

func TestRunBuildsAPackage(t *testing.T) {
	for _, program := range []string{"./examples/jacobi", "examples/jacobi/main.go", "github.com/mpiwire/mpiwire/examples/jacobi"} {
		cmd := testhost.Command(words("%s run -n 3 %s -size 30 -check", mpiwire, program)...)
		cmd.Dir = "../.."
		testhost.Start(t, cmd).Exits(0, "on 3 ranks", "equals")
	}
	start(t, "%s run -n 2 no-such-program", mpiwire).Exits(1, "neither an executable nor a Go package")
}

func TestRunPassesInputAndLabelsOutput(t *testing.T) {
	cmd := testhost.Command(mpiwire, "run", "-n", "2", "-label-io", "-env", "A=b c", "-bind-to", "core", "sh", "-c",
		`printf '%s|' "$A" "$(cat)" "$(nproc)"; echo oops >&2`)
	cmd.Stdin = strings.NewReader("typed")
	testhost.Start(t, cmd).Exits(0, `(?m)^\[0\] b c\|typed\|1\|$`, `(?m)^\[1\] b c\|\|1\|$`, `(?m)^\[1\] oops$`)
}

func TestASlowReaderGetsAllTheOutput(t *testing.T) {
	// The rank exits with its last lines in its pipe, which its child may hold open.
	for _, stray := range []string{"", "sleep 600 &"} {
		line := fmt.Sprintf("%s run -n 1 -label-io sh -c 'seq 20000; %s' | (sleep 2; wc -l)", mpiwire, stray)
		testhost.Start(t, testhost.Command("sh", "-c", line)).Exits(0, `(?m)^20000$`)
	}
}

func TestAStoppedReaderDoesNotKeepAJobAlive(t *testing.T) {
	t.Parallel()
	// The shell holds the fifo open, and never reads it.
	const line = `mkfifo out; exec 3<>out; exec %s run -n 1 -label-io %s sh -c 'touch ready; exec yes' >out`
	timed := testhost.Start(t, testhost.Command("sh", "-c", fmt.Sprintf(line, mpiwire, "-timeout 1")))
	signaled := testhost.Start(t, testhost.Command("sh", "-c", fmt.Sprintf(line, mpiwire, "")))
	timed.Exits(124, "-timeout of 1s", "its reader has stopped")
	testhost.Eventually(func() bool { _, err := os.Stat(signaled.Dir() + "/ready"); return err == nil })
	signaled.Signal(syscall.SIGTERM)
	signaled.Exits(143)
}

func TestOutputThatCannotBeWrittenFailsTheJob(t *testing.T) {
	testhost.Start(t, testhost.Command("sh", "-c", mpiwire+" run -n 2 -label-io echo a >/dev/full")).Exits(1, "dropped.*no space left")
}

func TestTheFirstFailureEndsTheJob(t *testing.T) {
	start(t, "%s run -n 3 %s fail", mpiwire, ranks).Exits(7, "rank 1 exited with status 7")
	start(t, "%s run -n 3 %s abort 2 42", mpiwire, ranks).Exits(42, "rank 2 aborted")
	start(t, "%s run -n 3 %s no-such-program", mpiwire, ranks).Exits(1, `rank \d panicked`)
	start(t, "%s run -n 2 -timeout 2 %s stuck tag", mpiwire, ranks).Exits(124, "-timeout of 2s", "tag 42")
}

func TestNothingOutlivesTheLauncher(t *testing.T) {
	// The ranks are grandchildren, as under a wrapper script.
	wrapper := writeFile(t, t.TempDir()+"/wrapper", "#!/bin/sh\n\"$@\"; exit $?")
	for _, launcher := range []string{mpiwire, "go run ./cmd/mpiwire"} {
		for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
			tmp := t.TempDir()
			cmd := testhost.Command(words("TMPDIR=%s GOTMPDIR=%s %s run -n 2 %s %s stuck tag", tmp, t.TempDir(), launcher, wrapper, ranks)...)
			cmd.Dir, cmd.SysProcAttr = "../..", &syscall.SysProcAttr{Setpgid: true}
			run := testhost.Start(t, cmd)
			pids := run.Await(`(?s)ready (\d+)\n.*ready (\d+)\n`)
			target := run.Pid()
			if sig == syscall.SIGINT {
				target = -target // a terminal signals the whole group
			}
			if err := syscall.Kill(target, sig); err != nil {
				t.Fatal(err)
			}
			gone(t, pids[1])
			gone(t, pids[2])
			emptied(t, tmp)
		}
	}
}

func TestCommandsRefuseBeforeTheyWork(t *testing.T) {
	for _, command := range []string{mpiwire, mpiwire + " run", mpiwire + " hello", netpipe, netpipe + " plot", mandel} {
		start(t, "%s -h", command).Exits(0, "Usage")
		start(t, "%s -version", command).Exits(0, "wire version")
		start(t, "%s -no-such-flag", command).Exits(2, "no-such-flag")
	}
	for _, line := range []string{netpipe + " -o", netpipe + " -hdr", netpipe + " -plot", mandel + " -iterations 1000000000 -o", mandel + " -owners"} {
		run := start(t, "%s /no/such/folder.png", line).Exits(1, "/no/such/folder.png")
		if left, _ := os.ReadDir(run.Dir()); len(left) > 0 || strings.Contains(run.Output(), "usec") {
			t.Errorf("%s started its work, and left %v", filepath.Base(line), left)
		}
	}
}
