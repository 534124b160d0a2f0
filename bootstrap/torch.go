package bootstrap

import (
	"fmt"
	"os"
)

// torchRunID is set by torchrun itself, and not by the operators and scripts that copy its other variables.
const torchRunID = "TORCHELASTIC_RUN_ID"

func readTorch(env Env, job *Job) error {
	if err := env.rankAndSize(job, "RANK", "WORLD_SIZE"); err != nil {
		return err
	}
	// MASTER_ADDR may differ between hosts. MASTER_PORT only names the job, since PyTorch listens on it.
	job.ID = "torch " + env.Get(torchRunID) + " " + env.Get("MASTER_PORT")
	job.Root.Local = job.Size == 1 || env.Get("LOCAL_WORLD_SIZE") == env.Get("WORLD_SIZE")
	if !job.Root.Local && !env.Has("MPICH_ROOT") && !env.Has("MPICH_ROOTHOST") {
		master, err := env.require("MASTER_ADDR")
		if err != nil {
			return fmt.Errorf("RANK and WORLD_SIZE describe a job, as under torchrun, but %w; if there is none, set MPIWIRE_BOOTSTRAP=none", err)
		}
		master, _ = splitHostPort(master)
		job.Root.Hosts = []string{master}
		// Some operators tell the master's pod "localhost", though the workers are in other pods.
		if job.Rank == 0 && job.Root.loopback().IsValid() && env.Has("KUBERNETES_SERVICE_HOST") {
			pod, _ := os.Hostname()
			job.Root.Hosts = append(job.Root.Hosts, pod)
		}
	}
	job.derivePorts()
	return job.useKeyFile(env)
}
