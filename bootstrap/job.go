// Package bootstrap finds out which rank of which job this process is, and gathers every rank's
// contact. A launcher, one to a file, only gives the rank, the size, the job and the way to
// rank 0. The exchange that follows is the same under all of them.
//
// This package is a part of the runtime. Programs import device.
package bootstrap

import (
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"time"

	"github.com/mpiwire/mpiwire/sock"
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

	channel   channel
	underSrun bool
}

// Settings are the variables that mean the same under every launcher.
type Settings struct {
	Cards       []string
	Ports       sock.PortRange
	Timeout     time.Duration
	Liveness    time.Duration
	Stall       time.Duration
	Sync, Debug bool
	LauncherPID int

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

type launcher struct {
	name    string
	trigger string // the variable that shows it
	read    func(env Env, job *Job) error
}

// The order matters, since variables are inherited: mpiexec inside salloc leaves Slurm's behind.
var launchers = []launcher{
	{"mpich", "MPICH_IPROC", readMPICH},
	{"pmi", "PMI_FD", readPMI},
	{"pmi", "PMI_PORT", readPMI},
	{"pmix", "PMIX_NAMESPACE", readPMIx},
	{"pals", "PALS_APINFO", readPALS},
	{"slurm", "SLURM_STEP_NUM_TASKS", readSlurm},
	{"kubernetes", "JOB_COMPLETION_INDEX", readKubernetes},
}

// Single is the launcher's name in a job of one rank that no launcher started.
const Single = "none"

// Detect reads the job from the environment, and greets the launcher if there is one.
func Detect(env Env) (*Job, error) {
	job := &Job{Launcher: Single, Size: 1}
	var err error
	if job.Settings, err = readSettings(env); err != nil {
		return nil, err
	}
	found, err := findLauncher(env)
	if err != nil || found == nil {
		return job, err
	}
	job.Launcher, job.Secret = found.name, env.Get("MPIWIRE_SECRET")
	if err := found.read(env, job); err != nil {
		return nil, err
	}
	if job.Size < 1 || job.Size > MaxSize || job.Rank < 0 || job.Rank >= job.Size {
		return nil, fmt.Errorf("the launcher (%s) says that this is rank %d of %d; a job has 1 to %d ranks",
			job.Launcher, job.Rank, job.Size, MaxSize)
	}
	job.underSrun = env.Get("SLURM_STEP_NUM_TASKS") == strconv.Itoa(job.Size) && env.Get("SLURM_PROCID") == strconv.Itoa(job.Rank)
	if err := job.readPlacement(env); err != nil {
		return nil, fmt.Errorf("rank %d: %w", job.Rank, err)
	}
	return job, nil
}

// Launched reports whether the environment describes a job, well or badly.
func Launched(env Env) bool {
	found, err := findLauncher(env)
	return found != nil || err != nil
}

func findLauncher(env Env) (*launcher, error) {
	if child, err := env.isRanksChild(); child || err != nil {
		return nil, err
	}
	forced := strings.ToLower(env.Get("MPIWIRE_BOOTSTRAP"))
	if forced == Single {
		return nil, nil
	}
	for i, l := range launchers {
		if forced == l.name || forced == "" && env.Has(l.trigger) {
			return &launchers[i], nil
		}
	}
	if forced != "" {
		return nil, fmt.Errorf("MPIWIRE_BOOTSTRAP=%s is none of mpich, pmi, pmix, pals, slurm, kubernetes and none", forced)
	}
	return nil, checkNoJob(env)
}

// checkNoJob fails if there are signs of a job that would otherwise fall apart into jobs of one.
func checkNoJob(env Env) error {
	for _, name := range mpichVariables {
		if env.Has(name) {
			return fmt.Errorf("%s is set, but MPICH_IPROC is not, and no launcher gives a rank", name)
		}
	}
	for _, sign := range []struct{ size, fix string }{
		{"OMPI_COMM_WORLD_SIZE", "PMIX_NAMESPACE is not: use Open MPI 4 or later, and let its variables through"},
		{"PMI_SIZE", "neither PMI_FD nor PMI_PORT is: use srun --mpi=pmi2, or mpiexec -pmi-port"},
		{"FLUX_JOB_SIZE", "Flux offers no PMI: use flux run -o pmi=simple"},
	} {
		if size := env.Get(sign.size); size != "" && size != "1" {
			return fmt.Errorf("each rank would be a job of its own, as %s=%s is set, but %s", sign.size, size, sign.fix)
		}
	}
	return nil
}

// HasSecret reports whether joining takes more than the job's id. A launcher's channel carries one.
func (j *Job) HasSecret() bool { return j.Secret != "" || j.channel != nil }

// Abort tells the launcher, if it listens, that the job ends with an exit code.
func (j *Job) Abort(code int, reason string) {
	if j.underSrun {
		// Slurm answers an abort with SIGKILL, which would replace the code that every rank is exiting with.
		_ = j.Finalize()
	} else if j.channel != nil {
		j.channel.abort(code, reason)
	}
}

// Finalize tells the launcher, if it listens, that this rank has finished in good order.
func (j *Job) Finalize() error {
	if j.channel == nil {
		return nil
	}
	return j.channel.finalize()
}
