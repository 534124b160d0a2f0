package bootstrap

import "fmt"

// An Indexed Job gives only the rank. The manifest supplies the rest, as MPICH_ variables.
func readKubernetes(env Env, job *Job) error {
	if err := env.rankAndSize(job, "JOB_COMPLETION_INDEX", "MPICH_NPROC"); err != nil {
		return fmt.Errorf("in a Kubernetes Indexed Job: %w", err)
	}
	job.ID = "kubernetes " + env.Get("MPICH_JOBID")
	return job.useKeyFile(env)
}
