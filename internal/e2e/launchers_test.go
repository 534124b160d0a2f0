package e2e

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mpiwire/mpiwire/internal/testhost"
)

var (
	hydra   = flag.String("hydra", "mpiexec.hydra", "the mpiexec of MPICH or Intel MPI to test with")
	openMPI = flag.String("openmpi", "mpirun.openmpi", "the mpirun of Open MPI to test with")
)

// checkLauncher takes a line that starts two ranks on each of two hosts.
func checkLauncher(t *testing.T, from *testhost.Host, name, line string) {
	t.Helper()
	from.Start(words("%s %s hello -all", line, mpiwire)...).Exits(0, "launcher "+name+", tasks 4, hosts 2", "2 by shm, 4 by tcp")
	from.Start(words("%s %s child parent", line, ranks)...).Exits(0, "parent is rank 3 of 4", "child is rank 0 of 1")
	from.Start(words("%s %s abort 3 42", line, ranks)...).Exits(42, "rank 3 aborted the job")
	from.Start(words("%s %s abort 1 256", line, ranks)...).Exits(1, "rank 1 aborted the job with exit code 256")
}

// remoteShell stands in for ssh: it skips the options, and runs the rest on the host named.
func remoteShell(t *testing.T, hosts ...*testhost.Host) string {
	script := "#!/bin/sh\nwhile [ \"${1#-}\" != \"$1\" ]; do shift; done\nhost=$1; shift\ncase $host in\n"
	for _, host := range hosts {
		script += fmt.Sprintf("%s) export TMPDIR=%s; exec %s sh -c \"$*\";;\n", host.Name, t.TempDir(), strings.Join(host.Enter(), " "))
	}
	return writeFile(t, t.TempDir()+"/rsh", script+"esac\n")
}

func TestHydra(t *testing.T) {
	testhost.NeedRoot(t, *hydra)
	fry, jazz := twoHosts(t)
	line := fmt.Sprintf("%s -launcher ssh -launcher-exec %s -hosts fry:2,jazz:2 -n 4", *hydra, remoteShell(t, fry, jazz))
	checkLauncher(t, fry, "pmi", line)
	if !strings.Contains(fry.Sh("%s --version", *hydra), "Intel") { // which lacks the flag
		checkLauncher(t, fry, "pmi", line+" -pmi-port")
	}
}

func TestOpenMPI(t *testing.T) {
	testhost.NeedRoot(t, *openMPI)
	fry, jazz := twoHosts(t)
	checkLauncher(t, fry, "pmix", fmt.Sprintf("%s --allow-run-as-root --bind-to none --mca plm_rsh_agent %s --host fry:2,jazz:2 -n 4",
		*openMPI, remoteShell(t, fry, jazz)))
}

const slurmConfig = `ClusterName=test
SlurmctldHost=fry(192.0.2.1)
AuthInfo=socket=DIR/munge.sock
StateSaveLocation=DIR/state
SlurmctldPidFile=DIR/slurmctld.pid
SlurmdSpoolDir=DIR/spool-%n
SlurmdPidFile=DIR/%n.pid
TmpFS=DIR/tmp-%n
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
MpiParams=ports=12000-12099
NodeName=fry NodeAddr=192.0.2.1 CPUs=8
NodeName=jazz NodeAddr=192.0.2.2 CPUs=8
PartitionName=all Nodes=fry,jazz Default=YES
`

// slurmCluster runs Slurm on two hosts. It returns the first, and the environment for Slurm's commands.
func slurmCluster(t *testing.T) (fry *testhost.Host, env string) {
	testhost.NeedRoot(t, "munged", "slurmctld", "slurmd", "srun")
	fry, jazz := twoHosts(t)
	dir := filepath.Join(bin, "slurm") // munged wants a folder that all can enter
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	fry.Sh("mkdir -m 755 %s; cd %[1]s; mkdir tmp-fry tmp-jazz; head -c 128 /dev/urandom >munge.key; chmod 600 munge.key", dir)
	env = "HOME=" + dir + " SLURM_CONF=" + writeFile(t, dir+"/slurm.conf", strings.ReplaceAll(slurmConfig, "DIR", dir))
	fry.Start(words("munged -F -f --socket %s/munge.sock --key-file %[1]s/munge.key --pid-file %[1]s/munge.pid --seed-file %[1]s/munge.seed", dir)...)
	testhost.Eventually(func() bool { _, err := os.Stat(dir + "/munge.sock"); return err == nil })
	// In a PID namespace, a daemon takes its children with it.
	const contained = "unshare --pid --fork --kill-child --mount-proc"
	fry.Start(words("%s %s slurmctld -D", env, contained)...).Await("Running as primary")
	for _, node := range []*testhost.Host{fry, jazz} {
		node.Start(words("%s %s slurmd -D", env, contained)...)
	}
	testhost.Eventually(func() bool { return fry.Sh("%s sinfo -h -o %%D%%t", env) == "2idle\n" })
	return fry, env
}

func TestSlurm(t *testing.T) {
	t.Parallel()
	fry, env := slurmCluster(t)
	for plugin, name := range map[string]string{"none": "slurm", "pmi2": "pmi", "pmix": "pmix", "cray_shasta": "pals"} {
		t.Log(plugin)
		checkLauncher(t, fry, name, env+" srun -N 2 -n 4 --mpi="+plugin)
		fry.Start(words("%s srun -N 1 -n 3 --mpi=%s %s hello -all", env, plugin, mpiwire)...).Exits(0, "3 by shm, 0 by tcp")
	}
	sh := func(script string) *testhost.Process {
		return fry.Start(append(strings.Fields(env), "RUN="+mpiwire+" run", "RANKS="+ranks, "HYDRA="+*hydra, "sh", "-c", script)...)
	}
	t.Log("the inner step wins")
	for _, plugins := range [][2]string{{"pmix", "none"}, {"pmi2", "none"}, {"cray_shasta", "none"}, {"pmi2", "pmix"}, {"pmix", "pmi2"}, {"none", "none"}} {
		sh(fmt.Sprintf("salloc -N 2 -n 4 srun -N 1 -n 1 --mpi=%s srun --overlap -N 2 -n 2 -w fry,jazz --mpi=%s $RANKS whoami a", plugins[0], plugins[1])).Exits(0, "a 0/2", "a 1/2")
	}
	sh("$RUN -n 1 srun -N 2 -n 2 $RANKS whoami a").Exits(0, "a 0/2", "a 1/2")
	sh("$HYDRA -n 1 srun -N 2 -n 2 $RANKS whoami a").Exits(0, "a 0/2", "a 1/2")
	sh("srun -N 2 -n 2 --mpi=pmix $RUN -n 3 $RANKS whoami a").Exits(0, "(?s)a 2/3.*a 2/3")
	sh("salloc -N 2 -n 3 $HYDRA $RANKS whoami a").Exits(0, "a 2/3")

	t.Log("a batch script is no task of the step that has submitted it")
	sh(`srun -n 2 --mpi=pmix sh -c '[ $SLURM_PROCID = 1 ] || sbatch -w jazz -o out --wrap "exec $RANKS whoami a"'; until [ -s out ]; do sleep 0.1; done; cat out`).Exits(0, "a 0/1")

	t.Log("rank 0 is not on the first node")
	sh("srun --mpi=none -w jazz $RANKS whoami a : -w fry $RANKS whoami b").Exits(0, "a 0/2", "b 1/2")
	sh("salloc -N 2 -n 2 srun --mpi=none -n 1 -w jazz $RANKS whoami a : -n 1 -w fry $RANKS whoami b").Exits(0, "a 0/2", "b 1/2")

	t.Log("mpiwire run takes the allocation")
	sh("salloc -N 2 --ntasks-per-node 2 $RUN "+mpiwire+" hello -all").Exits(0, "launcher mpich, tasks 4, hosts 2")
	sh(`echo typed | salloc -N 2 -n 2 $RUN -label-io sh -c 'printf "%s" "$(cat)"; hostname'`).Exits(0, `\[0\] typedfry`, `\[1\] jazz`)
}

func TestTheInnermostLauncherWins(t *testing.T) {
	testhost.NeedRoot(t, *hydra, *openMPI)
	fry := testhost.NewNetwork(t).Host("fry").Plug("eth0", "lan", "192.0.2.1/24")
	lines := []string{mpiwire + " run", *hydra, *hydra + " -pmi-port", *openMPI + " --allow-run-as-root --oversubscribe --bind-to none"}
	for _, outer := range lines {
		for _, inner := range lines {
			if !strings.HasPrefix(outer, *openMPI) || inner != outer { // which refuses to run in itself
				fry.Start(words("%s -n 1 %s -n 3 %s whoami a", outer, inner, ranks)...).Exits(0, "a 0/3", "a 2/3")
			}
		}
	}
}

func TestTorchrun(t *testing.T) {
	testhost.NeedRoot(t, "torchrun")
	fry, jazz := twoHosts(t)
	const common = "--monitor_interval 0.1 --redirects 1 --tee 1 --no_python" // torchrun 1.13 fails on Python 3.11 without redirects
	node := func(host *testhost.Host, number int) *testhost.Process {
		return host.Start(words("TMPDIR=%s MPIWIRE_SECRET=s torchrun --nnodes 2 --nproc_per_node 2 --node_rank %d --master_addr fry --master_port 29500 "+
			"%s %s hello -all", t.TempDir(), number, common, mpiwire)...)
	}
	job{node(fry, 0), node(jazz, 1)}.succeeds(t)[0].Exits(0, "launcher torch, tasks 4, hosts 2", "2 by shm, 4 by tcp")
	fry.Start(words("HOME=%s TMPDIR=%[1]s %s run -n 1 torchrun --standalone --nproc_per_node 3 %s %s whoami a", t.TempDir(), mpiwire, common, ranks)...).
		Exits(0, "a 0/3", "a 2/3")
}

func TestAnOperatorThatCopiesTorchrun(t *testing.T) {
	fry, jazz := twoHosts(t)
	pod := func(host *testhost.Host, rank int, master string) *testhost.Process {
		return host.Start(words("KUBERNETES_SERVICE_HOST=k MPIWIRE_SECRET=s RANK=%d WORLD_SIZE=2 MASTER_ADDR=%s MASTER_PORT=23456 %s whoami a", rank, master, ranks)...)
	}
	job{pod(fry, 0, "localhost"), pod(jazz, 1, "fry")}.succeeds(t)[1].Await("a 1/2")
}

func TestAnInterfaceCanBeChosenWithoutPrivilege(t *testing.T) {
	fry, jazz := twoHosts(t)
	onHosts([]*testhost.Host{fry, jazz}, "DENY_BIND_TO_DEVICE=1 MPICH_COMNIC=eth0 MPICH_ROOT=fry:7000 %s talk", ranks).succeeds(t)
}

func TestAPortThatAnotherJobHasGivesTheNext(t *testing.T) {
	fry, jazz := twoHosts(t)
	rank := func(host *testhost.Host, id, rank int) *testhost.Process {
		return host.Start(words("MPIWIRE_DEBUG=1 MPIWIRE_SECRET=s SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NODELIST=fry,jazz SLURM_STEP_RESV_PORTS=5-6 "+
			"SLURM_JOB_ID=%d SLURM_PROCID=%d %s hello -all", id, rank, mpiwire)...)
	}
	stranger := rank(fry, 1, 0)
	stranger.Await("listening for the other ranks")
	second := rank(jazz, 2, 1)
	job{rank(fry, 2, 0), second}.succeeds(t)[1].Await("reached rank 0.* at=192.0.2.1:6")
	job{stranger, rank(jazz, 1, 1)}.succeeds(t)
}

func TestAKubernetesIndexedJob(t *testing.T) {
	fry, jazz := twoHosts(t)
	manifest := readFile(t, "../../docs/kubernetes.yaml")
	const root = "hello-0.hello"
	if !strings.Contains(manifest, "value: "+root+":7300") {
		t.Fatal("this test no longer follows the manifest")
	}
	pod := func(host *testhost.Host, index int, secret string) *testhost.Process {
		return host.Start(words("HOME=%s JOB_COMPLETION_INDEX=%d MPICH_NPROC=2 MPICH_ROOT=%s:7300 %s %s hello -all", t.TempDir(), index, root, secret, mpiwire)...)
	}
	j := job{pod(fry, 0, "MPIWIRE_SECRET=s"), pod(jazz, 1, "")}
	jazz.Learn(root, "192.0.2.1")
	j[1].Exits(1, "MPIWIRE_SECRET") // it had only a key file of its own
	j[1] = pod(jazz, 1, "MPIWIRE_SECRET=s")
	j.succeeds(t)[0].Await("launcher kubernetes, tasks 2, hosts 2")
}

// BenchmarkInitAndFinalize is a whole job that does nothing else.
func BenchmarkInitAndFinalize(b *testing.B) {
	for _, size := range []int{64, 256} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			for b.Loop() {
				start(b, "%s run -n %d %s nothing", mpiwire, size, ranks).Exits(0)
			}
		})
	}
}
