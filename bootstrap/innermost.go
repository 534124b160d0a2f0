package bootstrap

import (
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mpiwire/mpiwire/internal/sys"
)

// Variables are inherited, so a rank may see those of several launchers. Its own are the ones that
// were set last: going up through its ancestors, they are the first to differ. Several differ at once
// when a daemon has started the rank with a copy of the user's environment, as srun's does.
// The daemon's name then tells, or else the variables themselves must.

// ancestor is this process or one above it.
type ancestor struct {
	env         Env
	name, title string
}

func ancestors(yield func(ancestor) bool) {
	for p := range sys.Ancestry() {
		a := ancestor{env: NewEnv(p.Environment()), name: p.Name}
		if a.name == slurmDaemon {
			a.title = p.Title()
		}
		if !yield(a) {
			return
		}
	}
}

const slurmDaemon = "slurmstepd"

// daemons are the processes that start ranks, and the launchers whose variables each may set.
var daemons = map[string][]string{
	slurmDaemon:       {"slurm", "pmi", "pmix", "pals"},
	"hydra_pmi_proxy": {"pmi"},
	"mpirun":          {"pmix"}, "orterun": {"pmix"}, "orted": {"pmix"}, "prterun": {"pmix"}, "prted": {"pmix"},
}

// innermost picks this process's own launcher, or nil if it has only inherited them all.
func innermost(env Env, found []*launcher, ancestry iter.Seq[ancestor]) (*launcher, error) {
	// A script may have translated its launcher's variables for PyTorch. The launcher says more.
	if i := slices.IndexFunc(found, named("torch")); i >= 0 && !env.Has(torchRunID) &&
		slices.ContainsFunc(found, func(l *launcher) bool { return l != found[i] && !isLastResort(l) && agree(env, l, found[i]) }) {
		found = slices.Delete(found, i, i+1)
	}
	if len(found) == 1 && found[0].name == "mpich" && launcherIsParent(env) {
		return found[0], nil
	}
	for a := range ancestry {
		newest := slices.DeleteFunc(slices.Clone(found), func(l *launcher) bool { return l.identity(a.env) == l.identity(env) })
		if len(newest) > 0 {
			if found = newest; len(found) > 1 || a.isBatchDaemon() {
				found = slices.DeleteFunc(found, func(l *launcher) bool { return a.disowns(l, env) })
			}
			break
		}
	}
	found = dropUnlessAll(found, isLastResort)
	found = dropUnlessAll(found, func(l *launcher) bool { return l.trigger == "PMI_FD" && !isInheritedSocket(env.Get("PMI_FD")) })
	if slices.ContainsFunc(found, named("slurm")) {
		found = dropUnlessAll(found, func(l *launcher) bool { return isOfAnotherStep(l, env) })
	}
	if len(found) == 0 {
		return nil, nil
	}
	for _, other := range found[1:] {
		if !agree(env, found[0], other) {
			return nil, fmt.Errorf("cannot tell which launcher started this process: %s, and %s; unset the outer one's, or set MPIWIRE_BOOTSTRAP=%s or %s",
				found[0].describe(env), other.describe(env), found[0].name, other.name)
		}
	}
	return found[0], nil
}

func named(name string) func(*launcher) bool { return func(l *launcher) bool { return l.name == name } }

// isLastResort is true for Kubernetes, whose pods hold any launcher, and for one that cannot be used.
func isLastResort(l *launcher) bool { return l.name == "kubernetes" || l.name == "" }

// dropUnlessAll removes the launchers that match. If all do, the first stays.
func dropUnlessAll(found []*launcher, matches func(*launcher) bool) []*launcher {
	if rest := slices.DeleteFunc(slices.Clone(found), matches); len(rest) > 0 {
		return rest
	}
	return found[:min(len(found), 1)]
}

func launcherIsParent(env Env) bool { return env.Get(launcherVariable) == strconv.Itoa(unix.Getppid()) }

// isBatchDaemon is true of the parent of a batch script, which is no rank whatever sbatch has passed on.
func (a ancestor) isBatchDaemon() bool { return strings.Contains(a.title, ".batch]") }

// disowns reports whether the ancestor is a daemon that has only passed the launcher's variables on.
func (a ancestor) disowns(l *launcher, env Env) bool {
	own, isDaemon := daemons[a.name]
	switch {
	case !isDaemon:
		return false
	case l.name == "mpich" && !env.Has(launcherVariable), l.name == "torch" && !env.Has(torchRunID):
		return false // a script may have set these, and then replaced itself with the rank
	case a.name == slurmDaemon && l.name == "pmix" && !strings.HasPrefix(env.Get(l.trigger), "slurm."),
		a.name == slurmDaemon && l.trigger == "PMI_PORT":
		return true
	}
	return a.isBatchDaemon() || !slices.Contains(own, l.name)
}

// isOfAnotherStep reports whether Slurm has set the launcher's variables for an outer step.
func isOfAnotherStep(l *launcher, env Env) bool {
	variable := map[string]string{"PMI_FD": "PMI_JOBID", "PMIX_NAMESPACE": "PMIX_NAMESPACE", "PALS_APINFO": "PALS_APID"}[l.trigger]
	step := strings.TrimPrefix(env.Get(variable), "slurm.pmix.")
	return strings.Trim(step, "0123456789") == "." && step != env.Get("SLURM_JOB_ID")+"."+env.Get("SLURM_STEP_ID")
}

// isInheritedSocket tells a launcher's descriptor from one of our own that has got its number.
func isInheritedSocket(number string) bool {
	fd, err := strconv.Atoi(number)
	if err != nil {
		return false
	}
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
	_, notSocket := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE)
	return err == nil && flags&unix.FD_CLOEXEC == 0 && notSocket == nil
}

// agree reports whether two launchers give this process the same place, as far as their variables say.
func agree(env Env, a, b *launcher) bool {
	same := func(x, y string) bool { return !env.Has(x) || !env.Has(y) || env.Get(x) == env.Get(y) }
	return same(a.rank, b.rank) && same(a.size, b.size)
}

func (l *launcher) describe(env Env) string {
	var settings []string
	for _, name := range []string{l.trigger, l.rank, l.size} {
		if setting := name + "=" + env.Get(name); env.Has(name) && !slices.Contains(settings, setting) {
			settings = append(settings, setting)
		}
	}
	return l.name + " has set " + strings.Join(settings, " ")
}
