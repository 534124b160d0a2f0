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
	from.Start(words("%s %s abort 3 42", line, ranks)...).Exits(42)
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
	fry, env := slurmCluster(t)
	for plugin, name := range map[string]string{"none": "slurm", "pmi2": "pmi", "pmix": "pmix", "cray_shasta": "pals"} {
		t.Log(plugin)
		checkLauncher(t, fry, name, env+" srun -N 2 -n 4 --mpi="+plugin)
		fry.Start(words("%s srun -N 1 -n 3 --mpi=%s %s hello -all", env, plugin, mpiwire)...).Exits(0, "3 by shm, 0 by tcp")
	}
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
