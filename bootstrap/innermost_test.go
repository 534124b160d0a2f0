package bootstrap

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"testing"
)

func TestTheLauncherThatCameLastIsChosen(t *testing.T) {
	const (
		slurm = "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=4 SLURM_JOB_ID=7 SLURM_STEP_ID=2 "
		mpich = "MPICH_IPROC=0 MPICH_NPROC=1 "
		ours  = mpich + "MPIWIRE_LAUNCHER_PID=1 "
		torch = "RANK=2 WORLD_SIZE=3 TORCHELASTIC_RUN_ID=x "
		pod   = "JOB_COMPLETION_INDEX=0 "
	)
	for _, c := range []struct{ env, parent, parentsEnv, want string }{
		{slurm + torch, "python", slurm, "torch"},
		{slurm + torch, "slurmstepd", "", "slurm"},
		{slurm + "RANK=1 WORLD_SIZE=4", "sh", slurm, "slurm"},
		{slurm + ours, "slurmstepd", "", "slurm"},
		{slurm + ours, "unknown", "", "cannot tell which launcher started this process: mpich has set MPICH_IPROC=0 MPICH_NPROC=1, and slurm has set"},
		{slurm + mpich, "slurmstepd", "", "cannot tell"},
		{slurm + mpich, "sh", slurm, "mpich"},
		{slurm + "PMIX_NAMESPACE=slurm.pmix.7.2 PMIX_RANK=1", "slurmstepd", "", "pmix"},
		{slurm + "PMIX_NAMESPACE=slurm.pmix.7.1 PMIX_RANK=1", "unknown", "", "slurm"},
		{slurm + "PMIX_NAMESPACE=prterun-1 PMIX_RANK=1", "slurmstepd", "", "slurm"},
		{slurm + "PMI_FD=999 PMI_RANK=1 PMI_SIZE=4", "unknown", "", "slurm"},
		{slurm + "PMI_FD=999 PMI_RANK=0 PMI_SIZE=2", "hydra_pmi_proxy", "", "pmi"},
		{slurm + "FLUX_JOB_SIZE=8", "flux-shell", slurm, "FLUX_JOB_SIZE"},
		{slurm + ours, "slurmstepd: [8.batch]", "", "none"},
		{slurm + mpich, "slurmstepd: [8.batch]", "", "mpich"},
		{pod + torch, "init", "", "torch"},
		{pod + "RANK=0 WORLD_SIZE=2", "init", "", "torch"},
	} {
		env := envOf(c.env)
		name, _, _ := strings.Cut(c.parent, ":")
		found, err := innermost(env, launchersIn(env), slices.Values([]ancestor{{env: env}, {envOf(c.parentsEnv), name, c.parent}}))
		got := Single
		if err != nil {
			got = err.Error()
		} else if found != nil {
			got = cmp.Or(found.name, found.trigger)
		}
		if got != c.want && (err == nil || !strings.HasPrefix(got, c.want)) {
			t.Errorf("%s under %s: got %s, want %s", c.env, c.parent, got, c.want)
		}
	}
}

func TestAnOuterJobsPlacementIsLeftBehind(t *testing.T) {
	env := envOf(byHand + "MPICH_ROOT=outer:1 MPICH_SHM_LOW=1 MPICH_SHM_HIGH=1 MPIWIRE_LAUNCHER_PID=5")
	maps.Copy(env, env.Claim())
	maps.Copy(env, envOf(step+"SLURM_STEP_NODELIST=a,b"))
	job, err := Detect(env)
	if want := "slurm 1/4 [a] [12000 12001 12002] local=false shm={0 3}"; err != nil || describe(job) != want || job.LauncherPID != 0 {
		t.Errorf("got %+v, %v; want %s", job, err, want)
	}
}

func TestEveryNodeIsTriedInItsTurn(t *testing.T) {
	nodes, _ := ExpandNodeList("n[1-40]")
	var tried []string
	for round := range 4 {
		tried = append(tried, Root{Others: nodes}.someOthers(round)...)
	}
	if !slices.Equal(tried, nodes) {
		t.Errorf("tried %v", tried)
	}
}
