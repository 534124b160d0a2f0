package bootstrap

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
)

// rootPortChoices is how many ports rank 0 may try when the launcher cannot tell the others its choice.
const rootPortChoices = 3

func readSlurm(env Env, job *Job) error {
	if err := env.rankAndSize(job, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"); err != nil {
		return err
	}
	id, err := env.require("SLURM_JOB_ID")
	if err != nil {
		return err
	}
	job.ID = "slurm " + id + "." + env.Get("SLURM_STEP_ID")
	nodes, err := ExpandNodeList(env.Get("SLURM_STEP_NODELIST"))
	if err != nil {
		return fmt.Errorf("SLURM_STEP_NODELIST=%s: %w", env.Get("SLURM_STEP_NODELIST"), err)
	}
	// Rank 0 is on the first node, unless the step is heterogeneous or arbitrary. Nothing marks the former.
	job.Root.Local, job.Root.Hosts, job.Root.Others = len(nodes) == 1, nodes[:1], nodes[1:]
	if err := job.choosePorts(env, "SLURM_STEP_RESV_PORTS"); err != nil {
		return err
	}
	return job.useKeyFile(env)
}

// choosePorts takes the root's ports from those that the launcher has reserved, if it has.
func (j *Job) choosePorts(env Env, reservedVariable string) error {
	ports, err := env.ports(reservedVariable)
	if j.Root.Ports = ports[:min(len(ports), rootPortChoices)]; len(ports) == 0 {
		j.derivePorts()
	}
	return err
}

// derivePorts makes the root's ports from the job's id, below the range from which the kernel gives out its own.
func (j *Job) derivePorts() {
	low, count := 20000, 12000
	if j.Ports.Low > 0 {
		low, count = j.Ports.Low, j.Ports.High-j.Ports.Low+1
	}
	sum := sha256.Sum256([]byte(j.ID))
	for i := range min(rootPortChoices, count) {
		j.Root.Ports = append(j.Root.Ports, low+(int(binary.BigEndian.Uint32(sum[:]))+i)%count)
	}
}
