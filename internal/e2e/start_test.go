package e2e

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mpiwire/mpiwire/internal/testhost"
)

// shell runs a script in which $RUN is mpiwire run and $RANKS is the test programs.
func shell(t testing.TB, script string) *testhost.Process {
	t.Helper()
	return testhost.Start(t, testhost.Command("RUN="+mpiwire+" run", "RANKS="+ranks, "sh", "-c", script))
}

func cueDawdler(t *testing.T, run *testhost.Process) {
	t.Helper()
	pid, _ := strconv.Atoi(run.Await(`dawdling (\d+)\n`)[1])
	if err := syscall.Kill(pid, syscall.SIGUSR1); err != nil {
		t.Fatal(err)
	}
}

func TestRunWaitsForARankThatIsAlive(t *testing.T) {
	t.Parallel()
	for _, late := range []int{0, 2} {
		run := start(t, "DAWDLE=%d %s run -n 3 %s whoami a", late, mpiwire, ranks)
		run.Await(fmt.Sprintf("still waiting for rank %d to call Init", late))
		run.Signal(syscall.SIGQUIT)
		run.Await(fmt.Sprintf("rank %d has not called Init", late))
		run.Await(map[int]string{0: `rank 1 is in Init, and waits for rank 0 at .*refused`, 2: "rank 0 is in Init, and waits for rank 2"}[late])
		cueDawdler(t, run)
		if run.Exits(0, "a 2/3"); strings.Contains(run.Output(), "goroutine") || strings.Count(run.Output(), "still waiting") != 1 {
			t.Errorf("it says too much:\n%s", run.Output())
		}
	}
}

func TestRunStartsAllRanksAtOnce(t *testing.T) {
	shell(t, `$RUN -n 3 sh -c 'touch $MPICH_IPROC; until [ $(ls | wc -l) = 3 ]; do sleep 0.05; done; exec $RANKS whoami a'`).Exits(0, "a 2/3")
}

func TestTimeoutsDuringInitSayWhy(t *testing.T) {
	run := start(t, "DAWDLE=1 %s run -n 2 -timeout 2 %s nothing", mpiwire, ranks).Exits(124, "rank 1 has not called Init", "rank 0 is in Init, and waits for rank 1")
	if strings.Contains(run.Output(), "goroutine") {
		t.Errorf("it dumps goroutines:\n%s", run.Output())
	}
	start(t, "DAWDLE=1 MPIWIRE_TIMEOUT=0.2 %s run -n 2 %s nothing", mpiwire, ranks).Exits(1, `gave up after 200ms \(MPIWIRE_TIMEOUT\) on rank 1`)
}

func TestARankThatEndsBeforeInitEndsTheJob(t *testing.T) {
	const line = `$RUN -n 3 %s sh -c '%s [ $MPICH_IPROC = %d ] && exit %d; exec $RANKS nothing'`
	shell(t, fmt.Sprintf(line, "", "", 0, 0)).Exits(1, "rank 0 exited with status 0 before Init")
	shell(t, fmt.Sprintf(line, "", "", 2, 0)).Exits(1, "rank 2 exited with status 0 before Init")
	shell(t, fmt.Sprintf(line, "-keep-going", "", 1, 5)).Exits(5, "rank 1 exited with status 5 before Init")
	shell(t, fmt.Sprintf(line, "", "$RANKS nothing;", 1, 0)).Exits(1, "rank 1 exited with status 0, but others have called Init again")
	shell(t, `$RUN -n 3 sh -c 'sleep 0.$MPICH_IPROC; echo no MPI'`).Exits(0, `^(no MPI\n){3}$`)
}

func TestProgramsInTurnAreJobsInTurn(t *testing.T) {
	for _, env := range []string{"", "MPIWIRE_PORTS=21500-21515"} {
		shell(t, env+` $RUN -n 4 -shm-group 2 sh -c 'for i in $(seq 10); do $RANKS whoami job$i || exit; done'`).Exits(0, "job1 3/4", "job10 3/4")
	}
}

func TestSeveralProgramsAreOneJob(t *testing.T) {
	shell(t, `$RUN -n 1 -x WHO=all $RANKS whoami master : -n 2 -env WHO=own $RANKS whoami '\:' : -np 1 -wdir / $RANKS whoami last`).
		Exits(0, "master 0/4 all", "(?m)^: 1/4 own", "(?m)^: 2/4 own", "last 3/4 all")
	shell(t, `$RUN -n 1 -env WHO=first $RANKS whoami a : -n 1 $RANKS whoami b`).Exits(0, "a 0/2 first", "b 1/2 \n")
	shell(t, `$RUN -n 1 cut -d : -f /dev/null`).Exits(2)
	shell(t, `$RUN -n 1 tr : x`).Exits(2, `write '\\:'`)
}

func TestRanksGetTheLaunchersOtherDescriptors(t *testing.T) {
	shell(t, `$RUN -n 2 sh -c 'echo three >&3; echo four >&4' 3>&1 4>&1`).Exits(0, `(?s)three.*three`, `(?s)four.*four`)
}

func TestWhatARankHasStartedMayFinish(t *testing.T) {
	shell(t, `$RUN -n 2 sh -c '(sleep 0.3; echo late) &'`).Exits(0, `^late\nlate\n$`)
	shell(t, `$RUN -n 2 setsid $RANKS whoami a`).Exits(0, "a 1/2")
	shell(t, `$RUN -n 1 -wdir /usr printenv PWD`).Exits(0, "^/usr\n")
	// The wrapper dies of the signal at once, and its program takes a while over it.
	run := shell(t, `exec $RUN -n 2 sh -c '$RANKS signals 15; true'`)
	run.Await("listening")
	run.Signal(syscall.SIGTERM)
	run.Exits(143, `counted \[1 1]`)
}

func TestASignalSparesWrappersAndComesOnceThroughAnotherLauncher(t *testing.T) {
	for _, line := range []string{`-n 2 sh -c '$RANKS signals 3; true'`, `-n 1 $RUN -n 2 $RANKS signals 3`} {
		run := shell(t, "exec $RUN "+line)
		run.Await("listening")
		run.Signal(syscall.SIGQUIT)
		run.Exits(0, `counted \[1 1]`)
	}
}

func TestASecondHangUpKillsNobody(t *testing.T) {
	run := shell(t, `exec $RUN -n 2 $RANKS signals 1`)
	run.Await("listening")
	run.Signal(syscall.SIGHUP)
	time.Sleep(50 * time.Millisecond)
	run.Signal(syscall.SIGHUP)
	run.Exits(0, "counted")
}

func TestAHostThatIsSlowToConnectDoesNotChangeTheStatus(t *testing.T) {
	ssh := writeFile(t, t.TempDir()+"/ssh", "#!/bin/sh\necho connecting >&2; exec sleep 600")
	start(t, "%s run -ssh %s -hosts a -timeout 0.2 true", mpiwire, ssh).Exits(124, "not every host was ready")
	run := start(t, "%s run -ssh %s -hosts a true", mpiwire, ssh)
	run.Await("connecting")
	run.Signal(syscall.SIGINT)
	run.Exits(130)
}

func TestThisHostNeedsNoRemoteShell(t *testing.T) {
	own, _ := os.Hostname()
	file := writeFile(t, t.TempDir()+"/nodes", own+" 3 all.q@"+own+" UNDEFINED\n")
	start(t, "PATH=/nowhere PE_HOSTFILE=%s %s run %s whoami a", file, mpiwire, ranks).Exits(0, "a 2/3")
	writeFile(t, file, "localhost:2 ifhn=lo\n")
	start(t, "PATH=/nowhere %s run -f %s %s whoami a", mpiwire, file, ranks).Exits(0, "a 1/2", "ignoring the hosts' ifhn=")
}

func TestTwoJobsBindToDifferentCores(t *testing.T) {
	if runtime.NumCPU() < 2 {
		testhost.Skip(t, "needs two processors")
	}
	const line = `exec $RUN -n 1 -bind-to core sh -c 'grep Cpus_allowed_list /proc/self/status; exec sleep 600'`
	first, second := shell(t, line), shell(t, line)
	if a, b := first.Await(`list:\s(\d+)\n`)[1], second.Await(`list:\s(\d+)\n`)[1]; a == b {
		t.Errorf("both have processor %s", a)
	}
}

// Root is exempt from the limit on descriptors that are on their way, so it matters who runs this.
func TestSixtyFourRanksNeedFewDescriptors(t *testing.T) {
	for _, flags := range []string{"", "-label-io"} {
		shell(t, `ulimit -n 256; $RUN -n 64 `+flags+` $RANKS all-to-all 100000 2`).Exits(0)
	}
}
