package bootstrap

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func envOf(text string) Env { return NewEnv(strings.Fields(text)) }

func describe(j *Job) string {
	return fmt.Sprintf("%s %d/%d %v %v local=%v shm=%v", j.Launcher, j.Rank, j.Size, j.Root.Hosts, j.Root.Ports, j.Root.Local, j.Shm)
}

const (
	byHand = "MPICH_JOBID=j MPICH_IPROC=1 MPICH_NPROC=4 "
	step   = "MPIWIRE_SECRET=s SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=4 SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_STEP_RESV_PORTS=12000-12015 "
)

func TestEnvironments(t *testing.T) {
	for env, want := range map[string]string{
		"": "none 0/1 [] [] local=false shm={0 0}",
		"SLURM_PROCID=0 SLURM_NTASKS=8 MPICH_INTERFACE_HOSTNAME=x":                 "none 0/1 [] [] local=false shm={0 0}",
		byHand + "MPICH_ROOT=fry:12345":                                            "mpich 1/4 [fry] [12345] local=false shm={1 1}",
		byHand + "MPICH_ROOTHOST=fry:12345 MPICH_SHM_LOW=0 MPICH_SHM_HIGH=1":       "mpich 1/4 [fry] [12345] local=false shm={0 1}",
		byHand + "MPICH_ROOTHOST=FRY MPICH_ROOTPORT=5 MPICH_ROOT=fry:5":            "mpich 1/4 [FRY] [5] local=false shm={1 1}",
		byHand + "MPICH_ROOT=[fe80::1%eth0]:5 " + step:                             "mpich 1/4 [fe80::1%eth0] [5] local=false shm={1 1}",
		step + "SLURM_STEP_NODELIST=n[01-03,7]":                                    "slurm 1/4 [n01] [12000 12001 12002] local=false shm={0 3}",
		step + "SLURM_STEP_NODELIST=n1":                                            "slurm 1/4 [n1] [12000 12001 12002] local=true shm={0 3}",
		step + "SLURM_STEP_NODELIST=n[1-2] MPICH_ROOT=ib1:9":                       "slurm 1/4 [ib1] [9] local=false shm={0 3}",
		step + byHand + "SLURM_STEP_NODELIST=a,b MPIWIRE_BOOTSTRAP=Slurm":          "slurm 1/4 [a] [12000 12001 12002] local=false shm={0 3}",
		"JOB_COMPLETION_INDEX=2 MPICH_NPROC=3 MPICH_ROOT=j-0.s:9 MPIWIRE_SECRET=s": "kubernetes 2/3 [j-0.s] [9] local=false shm={0 2}",
	} {
		typed := envOf(env)
		for name, value := range typed {
			typed[name] = " " + value + "\r"
		}
		if job, err := Detect(typed); err != nil {
			t.Errorf("%s: %v", env, err)
		} else if describe(job) != want {
			t.Errorf("%s:\n got %s\nwant %s", env, describe(job), want)
		}
	}
}

func TestSingleCopyIsChosenOnlyWhenSet(t *testing.T) {
	for value, want := range map[string][2]bool{"": {false, false}, " \r": {false, false}, "0": {true, false}, " On\r": {false, true}} {
		s, err := ReadSettings(Env{"MPIWIRE_SINGLE_COPY": value})
		if err != nil || [2]bool{s.NoSingleCopy, s.PreferSingleCopy} != want {
			t.Errorf("%q gives %+v, %v", value, s, err)
		}
	}
}

func TestBadEnvironmentsNameTheCause(t *testing.T) {
	const rooted = byHand + "MPICH_ROOT=a:1 "
	for env, want := range map[string]string{
		"MPICH_NPROC=2":                                         "MPICH_NPROC is set, but MPICH_IPROC is not",
		"MPICH_IPROC=0":                                         "MPICH_NPROC is not set",
		"MPICH_IPROC=0 MPICH_NPROC=2":                           "MPICH_JOBID is not set",
		rooted + "MPICH_IPROC=4":                                "MPICH_IPROC=4 is not",
		rooted + "MPICH_NPROC=two":                              "MPICH_NPROC=two is not",
		byHand:                                                  "neither MPICH_ROOT nor",
		byHand + "MPICH_ROOT=a":                                 "port is not given",
		byHand + "MPICH_IPROC=0":                                "MPICH_EXTRA",
		byHand + "MPICH_ROOT=a:x":                               "MPICH_ROOT=a:x",
		byHand + "MPICH_ROOT=tcp://a:1":                         "MPICH_ROOT=tcp://a:1",
		rooted + "MPICH_ROOTHOST=b":                             "different hosts",
		rooted + "MPICH_ROOTPORT=2":                             "different ports",
		rooted + "MPICH_SHM_LOW=0":                              "MPICH_SHM_HIGH is not set",
		rooted + "MPICH_SHM_LOW=2 MPICH_SHM_HIGH=3":             "rank 1: MPICH_SHM_LOW=2 and MPICH_SHM_HIGH=3 do not include this rank",
		"MPIWIRE_TIMEOUT=soon":                                  "MPIWIRE_TIMEOUT=soon",
		"MPIWIRE_PORTS=9-1":                                     "MPIWIRE_PORTS=9-1",
		"MPIWIRE_SYNC=maybe":                                    "MPIWIRE_SYNC=maybe",
		"MPIWIRE_BOOTSTRAP=lsf":                                 "MPIWIRE_BOOTSTRAP=lsf",
		"MPIWIRE_BOOTSTRAP=pmi":                                 "PMI_FD is not set",
		"RANK=0 WORLD_SIZE=2":                                   "MASTER_ADDR is not set",
		"FLUX_JOB_SIZE=4":                                       "-o pmi=simple",
		"OMPI_COMM_WORLD_SIZE=4":                                "a job of its own",
		"JOB_COMPLETION_INDEX=0":                                "MPICH_NPROC is not set",
		"PMIX_NAMESPACE=n PMIX_RANK=0 PMIX_SECURITY_MODE=munge": "lacks native",
	} {
		if _, err := Detect(envOf(env)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", env, err, want)
		}
	}
}

func TestARanksChildIsNotThatRank(t *testing.T) {
	env := envOf(step + "SLURM_STEP_NODELIST=n1 PMI_FD=5")
	maps.Copy(env, env.Claim())
	if _, err := Detect(env); err == nil {
		t.Error("a second Init in one process became a job of its own")
	}
	env[claimVariable] = "1" + env[claimVariable]
	if Launched(env) {
		t.Error("the child took itself for the rank")
	}
	if maps.Copy(env, envOf(byHand)); !Launched(env) {
		t.Error("a job that the rank launched was ignored")
	}
}

func TestKeyFile(t *testing.T) {
	home := t.TempDir()
	env, path := envOf(step+"SLURM_STEP_NODELIST=n1 MPIWIRE_SECRET="), filepath.Join(home, ".mpiwire", "key")
	env["HOME"] = home
	secrets := make(chan string)
	for range 8 {
		go func() {
			job, err := Detect(env)
			if err != nil {
				job = &Job{}
			}
			secrets <- job.Secret
		}()
	}
	first := <-secrets
	for range 7 {
		if secret := <-secrets; secret != first || len(secret) < 32 {
			t.Errorf("ranks got the keys %q and %q", first, secret)
		}
	}
	if err := os.Chmod(path, 0o644); err != nil {
		t.Fatal(err)
	}
	if _, err := Detect(env); err == nil || !strings.Contains(err.Error(), "chmod 600") {
		t.Errorf("a readable key gave %v", err)
	}
}
