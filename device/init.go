package device

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime/debug"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mpiwire/mpiwire/bootstrap"
	"github.com/mpiwire/mpiwire/internal/node"
)

// Main runs f between [Init] and [Comm.Finalize]. If any of the three fails, or f panics,
// it says so, naming the rank, and ends the whole job with exit code 1.
func Main(f func(*Comm) error) {
	c, err := Init()
	if err != nil {
		fmt.Fprintln(os.Stderr, "mpiwire:", err)
		yieldBlame(err)
		os.Exit(1)
	}
	defer func() {
		if cause := recover(); cause != nil {
			if err, ok := cause.(error); ok {
				yieldBlame(err)
			}
			fmt.Fprintf(os.Stderr, "mpiwire: rank %d panicked: %v\n\n%s", c.Rank(), cause, debug.Stack())
			c.Abort(1)
		}
	}()
	if err = f(c); err == nil {
		if err = c.Finalize(); err == nil || err == ErrFinalized { //nolint:errorlint // bare if f has finalized
			return
		}
	}
	yieldBlame(err)
	fmt.Fprintf(os.Stderr, "mpiwire: rank %d failed: %s\n", c.Rank(), strings.TrimPrefix(err.Error(), fmt.Sprintf("rank %d: ", c.Rank())))
	c.Abort(1)
}

const blameTime = 100 * time.Millisecond

// yieldBlame gives a launcher time to see that a peer died first, and to report its exit status.
func yieldBlame(err error) {
	if peer := new(*PeerError); errors.As(err, peer) {
		time.Sleep(blameTime)
	}
}

// Init joins the job that the environment describes, and returns the communicator of all its ranks.
// From its start until Finalize, SIGQUIT makes the rank say what it is waiting for, and go on.
func Init() (*Comm, error) {
	before := onQuit(func() { fmt.Fprintln(os.Stderr, "mpiwire: a rank is in Init, and waits for its launcher to answer") })
	c, err := join()
	if err != nil {
		onQuit(before)
	}
	return c, err
}

func join() (*Comm, error) {
	env := bootstrap.NewEnv(os.Environ())
	job, err := bootstrap.Detect(env)
	if err != nil {
		return nil, err
	}
	if job.Launcher != bootstrap.Single {
		if err := setEnvironment(env.Claim()); err != nil {
			return nil, err
		}
	}
	job.Warn = func(text string) { fmt.Fprintf(os.Stderr, "mpiwire: rank %d %s\n", job.Rank, text) }
	job.Log = slog.New(slog.DiscardHandler)
	if job.Debug {
		job.Log = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelDebug})).With("rank", job.Rank)
	}
	if job.LauncherPID > 0 {
		// Under Yama this lets the launcher's other children copy from us. Elsewhere it fails, harmlessly.
		_ = unix.Prctl(unix.PR_SET_PTRACER, uintptr(job.LauncherPID), 0, 0, 0)
	}
	onQuit(func() { job.Warn("is in Init, and waits for " + job.Waiting()) })
	n, err := node.Start(job, node.Host{
		Aborted: func(rank, code int) {
			reason := fmt.Sprintf("aborted the job with exit code %d", code)
			if rank == job.Rank {
				job.Warn(reason)
			} else if job.LauncherPID > 0 {
				time.Sleep(blameTime / 4) // the launcher names the first to exit
			}
			job.Abort(rank, exitStatus(code), fmt.Sprintf("rank %d %s", rank, reason))
			exit(code)
		},
		Exit:      exit,
		Finalized: func() { onQuit(nil) },
	})
	if err != nil {
		return nil, err
	}
	onQuit(func() { job.Warn(n.Engine.Report()) })
	return newComm(n, n.Engine.World()), nil
}

func exit(code int) { os.Exit(exitStatus(code)) }

// exitStatus keeps a code such as 256 from turning into success.
func exitStatus(code int) int {
	if status := int(uint8(code)); status != 0 || code == 0 {
		return status
	}
	return 1
}

func setEnvironment(changes map[string]string) (err error) {
	for name, value := range changes {
		if value == "" {
			err = errors.Join(err, os.Unsetenv(name))
		} else {
			err = errors.Join(err, os.Setenv(name, value))
		}
	}
	return err
}
