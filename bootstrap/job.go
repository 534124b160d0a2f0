// Package bootstrap finds out which rank of which job this process is, and gathers every rank's
// contact. A launcher, one to a file, only gives the rank, the size, the job and the way to
// rank 0. The exchange that follows is the same under all of them.
//
// This package is a part of the runtime. Programs import device.
package bootstrap

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/mpiwire/mpiwire/sock"
	"golang.org/x/sys/unix"
)

// MaxSize is the most ranks that a job may have.
const MaxSize = 1 << 16

// Job is one rank's view of its job before the exchange.
type Job struct {
	Launcher   string
	Rank, Size int
	ID, Secret string
	Root       Root
	Settings

	// Shm is the ranks that this one may share memory with, if they turn out to be on its host.
	Shm Range
	// ShmStated says that the user chose Shm, so that a rank in it on another host is a mistake.
	ShmStated bool

	Log  *slog.Logger
	Warn func(text string)

	channel channel
	// abortLosesCode says that the launcher answers an abort by killing the ranks, and gives their signal as the status.
	abortLosesCode bool
	supervised     bool                          // mpiwire run has heard that this rank is in Init
	waiting        atomic.Pointer[func() string] // what the exchange waits for
}

// Settings are the variables that mean the same under every launcher.
type Settings struct {
	Interfaces  []string
	Ports       sock.PortRange
	Timeout     time.Duration
	Liveness    time.Duration
	Stall       time.Duration
	Sync, Debug bool
	LauncherPID int
	// TimeoutStated says that the user chose Timeout, so that it holds under mpiwire run too.
	TimeoutStated bool

	NoSingleCopy, PreferSingleCopy bool // with neither, the faster way for the host is taken
}

// DefaultSettings are those of an empty environment.
func DefaultSettings() Settings { return Settings{Timeout: time.Minute, Liveness: 30 * time.Second} }

// Range is inclusive.
type Range struct{ Low, High int }

// Has reports whether the rank lies in the range.
func (r Range) Has(rank int) bool { return r.Low <= rank && rank <= r.High }

// Root says where rank 0 listens.
type Root struct {
	Hosts    []string // one of them is rank 0's
	Others   []string // or else, seldom, one of these
	Ports    []int    // it takes the first that is free; if there are none, any
	PortFile string   // gets the port, if rank 0 chose it
	Local    bool     // the job has one host, so a Unix socket named after the job will do
}

// channel is a launcher's own way between ranks.
type channel interface {
	// share gives every rank the value that rank 0 passed.
	share(value string) (string, error)
	abort(code int, reason string)
	finalize() error
}

// Single is the launcher's name in a job of one rank that no launcher started.
const Single = "none"

// Detect reads the job from the environment, and greets the launcher if there is one.
func Detect(env Env) (*Job, error) {
	found, findErr := findLauncher(env)
	nested := (found == nil || found.name != "mpich") && env.Has("MPICH_IPROC")
	inOurJob := nested && env.Has(launcherVariable)
	if env = maps.Clone(env); found != nil && found.trigger == "PMI_PORT" {
		env.unset("PMI_FD") // an outer launcher's
	}
	if nested {
		env.unset(placementVariables...)
		env.unset(launcherVariable)
	}
	settings, err := ReadSettings(env)
	if err = cmp.Or(err, findErr); err != nil {
		return nil, err
	}
	job := &Job{Launcher: Single, Size: 1, Settings: settings}
	if found == nil {
		return job, nil
	}
	job.Launcher, job.Secret = found.name, env.Get("MPIWIRE_SECRET")
	if err := found.read(env, job); err != nil {
		return nil, err
	}
	if inOurJob && job.channel != nil {
		job.Secret = "" // it is the outer job's, and may not have reached every host
	}
	if job.Size < 1 || job.Size > MaxSize || job.Rank < 0 || job.Rank >= job.Size {
		return nil, fmt.Errorf("the launcher (%s) says that this is rank %d of %d; a job has 1 to %d ranks",
			job.Launcher, job.Rank, job.Size, MaxSize)
	}
	gives := func(rank, size string) bool {
		return env.Get(rank) == strconv.Itoa(job.Rank) && env.Get(size) == strconv.Itoa(job.Size)
	}
	job.abortLosesCode = gives("SLURM_PROCID", "SLURM_STEP_NUM_TASKS") || gives("FLUX_TASK_RANK", "FLUX_JOB_SIZE")
	if err := job.readPlacement(env); err != nil {
		return nil, fmt.Errorf("rank %d: %w", job.Rank, err)
	}
	return job, nil
}

// HasSecret reports whether joining takes more than the job's id. A launcher's channel carries one.
func (j *Job) HasSecret() bool { return j.Secret != "" || j.channel != nil }

// Abort tells the launcher, if it listens, that a rank has ended the job with an exit code.
func (j *Job) Abort(rank, code int, reason string) {
	switch {
	case j.channel == nil:
	case j.abortLosesCode:
		_ = j.Finalize() // every rank is exiting with the code
	default:
		// The launcher drops what it has not read yet, so the rank that has something to say goes first.
		if rank == j.Rank {
			awaitReader(unix.Stdout, unix.Stderr)
		} else {
			time.Sleep(abortWait)
		}
		j.channel.abort(code, reason)
	}
}

// awaitReader waits a little for pipes to be emptied.
func awaitReader(fds ...int) {
	deadline := time.Now().Add(abortWait / 2)
	for _, fd := range fds {
		var info unix.Stat_t
		for unix.Fstat(fd, &info) == nil && info.Mode&unix.S_IFMT == unix.S_IFIFO && time.Now().Before(deadline) {
			if unread, _ := unix.IoctlGetInt(fd, unix.TIOCINQ); unread == 0 {
				break
			}
			time.Sleep(time.Millisecond)
		}
	}
}

// Finalize tells the launcher, if it listens, that this rank has finished in good order.
func (j *Job) Finalize() error {
	if j.channel == nil {
		return nil
	}
	return j.channel.finalize()
}
