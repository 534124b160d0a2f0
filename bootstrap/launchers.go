package bootstrap

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

// launcher is one way of starting ranks, as their environment shows it.
type launcher struct {
	name       string
	trigger    string   // the variable that shows it
	rank, size string   // the variables that say so, if any do
	marks      []string // others that differ between two of its jobs
	read       func(env Env, job *Job) error
}

// Of those that describe the same job, the first is used.
var launchers = []*launcher{
	{"mpich", "MPICH_IPROC", "MPICH_IPROC", "MPICH_NPROC", []string{"MPICH_JOBID", "MPICH_ROOT"}, readMPICH},
	{"pmi", "PMI_FD", "PMI_RANK", "PMI_SIZE", []string{"PMI_JOBID"}, readPMI},
	{"pmi", "PMI_PORT", "PMI_ID", "", nil, readPMI},
	{"pmix", "PMIX_NAMESPACE", "PMIX_RANK", "", nil, readPMIx},
	{"pals", "PALS_APINFO", "PALS_RANKID", "", []string{"PALS_APID"}, readPALS},
	{"slurm", "SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", []string{"SLURM_JOB_ID", "SLURM_STEP_ID"}, readSlurm},
	{"torch", "WORLD_SIZE", "RANK", "WORLD_SIZE", []string{"MASTER_PORT", torchRunID}, readTorch},
	{"kubernetes", "JOB_COMPLETION_INDEX", "JOB_COMPLETION_INDEX", "MPICH_NPROC", nil, readKubernetes},
	unusable("OMPI_COMM_WORLD_SIZE", "PMIX_NAMESPACE is not: use Open MPI 4 or later, and let its variables through"),
	unusable("PMI_SIZE", "neither PMI_FD nor PMI_PORT is: use srun --mpi=pmi2, or mpiexec -pmi-port"),
	unusable("FLUX_JOB_SIZE", "Flux offers no PMI: use flux run -o pmi=simple"),
}

// unusable is a launcher that shows a job's size, and no way to the other ranks. It has no name.
func unusable(size, fix string) *launcher {
	return &launcher{trigger: size, size: size, read: func(env Env, _ *Job) error {
		return fmt.Errorf("each rank would be a job of its own, as %s=%s is set, but %s", size, env.Get(size), fix)
	}}
}

func (l *launcher) isIn(env Env) bool {
	switch l.name {
	case "":
		return env.Has(l.size) && env.Get(l.size) != "1"
	case "torch": // other programs use these plain names too
		return env.Has(l.size) && env.Has(l.rank)
	}
	return env.Has(l.trigger)
}

// identity stays the same as the launcher's variables are inherited.
func (l *launcher) identity(env Env) string {
	values := []string{l.trigger, env.Get(l.trigger), env.Get(l.rank), env.Get(l.size)}
	for _, name := range l.marks {
		values = append(values, env.Get(name))
	}
	return digest(values...)
}

func launchersIn(env Env) []*launcher {
	return slices.DeleteFunc(slices.Clone(launchers), func(l *launcher) bool { return !l.isIn(env) })
}

// Launched reports whether the environment describes a job, well or badly.
func Launched(env Env) bool {
	found, err := findLauncher(env)
	return found != nil || err != nil
}

func findLauncher(env Env) (*launcher, error) {
	forced := strings.ToLower(env.Get("MPIWIRE_BOOTSTRAP"))
	if forced == Single {
		return nil, nil
	}
	claimant, spent, _ := strings.Cut(env.Get(claimVariable), ":")
	present := launchersIn(env)
	open := slices.DeleteFunc(slices.Clone(present), func(l *launcher) bool { return strings.Contains(spent, l.identity(env)) })
	if forced != "" {
		isForced := func(l *launcher) bool { return l.name == forced }
		switch i := slices.IndexFunc(open, isForced); {
		case i >= 0:
			return open[i], nil
		case !slices.ContainsFunc(launchers, isForced):
			return nil, fmt.Errorf("MPIWIRE_BOOTSTRAP=%s is none of mpich, pmi, pmix, pals, slurm, torch, kubernetes and none", forced)
		case claimant == "":
			return launchers[slices.IndexFunc(launchers, isForced)], nil // its reader says what is missing
		}
	}
	switch {
	case len(open) > 0:
		return innermost(env, open, ancestors)
	case claimant == strconv.Itoa(os.Getpid()):
		return nil, errors.New("this process has called Init before; a rank joins its job once")
	case claimant != "":
		return nil, nil
	}
	for _, name := range mpichVariables {
		if env.Has(name) {
			return nil, fmt.Errorf("%s is set, but MPICH_IPROC is not, and no launcher gives a rank", name)
		}
	}
	return nil, nil
}

// claimVariable marks the jobs in the environment as taken. It is the id of the rank that has joined,
// or nothing, and then a colon and the launchers' identities.
const claimVariable = "MPIWIRE_CLAIMED"

// Claim returns the changes to the environment that keep this rank's children from taking
// themselves for it. An empty value means that the variable is to be unset.
func (e Env) Claim() Env { return e.claim(strconv.Itoa(os.Getpid())) }

// Enclose changes a launcher's environment into one for its ranks, who belong to no job that it is in.
func (e Env) Enclose() {
	e.unset(placementVariables...)
	e.unset("MPIWIRE_BOOTSTRAP", "MPICH_IPROC")
	for name, value := range e.claim("") {
		if e[name] = value; value == "" || value == ":" {
			delete(e, name)
		}
	}
}

func (e Env) claim(claimant string) Env {
	changes := Env{}
	for name := range e {
		// Another MPI library would follow these to our launcher.
		if strings.HasPrefix(name, "PMIX_") || name == "PMI_FD" || name == "PMI_PORT" {
			changes[name] = ""
		}
	}
	var spent []string
	for _, l := range launchersIn(e) {
		if _, unset := changes[l.trigger]; !unset {
			spent = append(spent, l.identity(e))
		}
	}
	changes[claimVariable] = claimant + ":" + strings.Join(spent, ",")
	return changes
}
