package launch

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/mpiwire/mpiwire/bootstrap"
)

// AddAllocation adds the hosts and slots that a batch system has given to the environment's job, if any,
// and reports whether that is Slurm. One of a job's many tasks has only its own host.
func (l *HostList) AddAllocation(env bootstrap.Env) (slurm bool, err error) {
	if env.Has("MPIWIRE_CLAIMED") || bootstrap.Launched(env) && (env.Has("MPICH_IPROC") || env.Get("SLURM_STEP_NUM_TASKS") != "1") {
		return false, nil
	}
	if env.Has("SLURM_JOB_NODELIST") {
		return true, l.addSlurmNodes(env)
	}
	for _, name := range []string{"PBS_NODEFILE", "LSB_DJOB_HOSTFILE", "PE_HOSTFILE"} {
		if env.Has(name) {
			if err := l.AddPath(env.Get(name)); err != nil {
				return false, fmt.Errorf("%s: %w", name, err)
			}
			break
		}
	}
	return false, nil
}

var repeatedCount = regexp.MustCompile(`^(\d{1,6})(?:\(x(\d{1,6})\))?$`)

func (l *HostList) addSlurmNodes(env bootstrap.Env) error {
	nodes, err := bootstrap.ExpandNodeList(env.Get("SLURM_JOB_NODELIST"))
	if err != nil {
		return fmt.Errorf("SLURM_JOB_NODELIST: %w", err)
	}
	variable := "SLURM_TASKS_PER_NODE"
	if !env.Has(variable) || bootstrap.Launched(env) { // in a step, it is the step's
		variable = "SLURM_JOB_CPUS_PER_NODE"
	}
	// A list such as 4(x2),1 has a count for each node.
	for part := range strings.SplitSeq(cmp.Or(env.Get(variable), fmt.Sprintf("1(x%d)", len(nodes))), ",") {
		numbers := repeatedCount.FindStringSubmatch(strings.TrimSpace(part))
		if numbers == nil {
			break
		}
		slots, _ := strconv.Atoi(numbers[1])
		repeats, _ := strconv.Atoi(cmp.Or(numbers[2], "1"))
		for ; repeats > 0 && len(nodes) > 0 && slots > 0; repeats, nodes = repeats-1, nodes[1:] {
			err = errors.Join(err, l.add(Host{Name: nodes[0], Slots: slots}))
		}
	}
	if len(nodes) > 0 {
		return fmt.Errorf("%s=%s gives no number of slots for %s", variable, env.Get(variable), nodes[0])
	}
	return err
}
