package e2e

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/mpiwire/mpiwire/internal/testhost"
)

var (
	full  = flag.Bool("full", false, "run the slow cases at their full size")
	built = flag.String("built", "", "a folder that has the programs already")
)

const mib = 1 << 20

// The programs, as built for this run.
var bin, mpiwire, netpipe, mandel, ranks string

func TestMain(m *testing.M) {
	if flag.Parse(); *built != "" {
		findPrograms(*built)
		os.Exit(m.Run())
	}
	err := build()
	status := 1
	if err == nil {
		status = m.Run()
	} else {
		fmt.Fprintln(os.Stderr, err)
	}
	_ = os.RemoveAll(bin)
	os.Exit(status)
}

func findPrograms(folder string) {
	bin, mpiwire, netpipe, mandel, ranks = folder, folder+"/mpiwire", folder+"/netpipe", folder+"/mandel", folder+"/ranks"
}

func build() (err error) {
	if bin, err = os.MkdirTemp("", "mpiwire-e2e-"); err != nil {
		return err
	}
	findPrograms(bin)
	cmd := exec.Command("go", "build", "-o", bin, "../../cmd/mpiwire", "../../netpipe", "../../mandel", "./ranks")
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, output)
	}
	return os.Chmod(bin, 0o755) // some tests run as another user
}

// scaled picks the size of a slow case.
func scaled[T any](reduced, whole T) T {
	if *full {
		return whole
	}
	return reduced
}

// words splits a formatted line at its spaces.
func words(format string, args ...any) []string { return strings.Fields(fmt.Sprintf(format, args...)) }

// start runs a line on this host.
func start(t testing.TB, format string, args ...any) *testhost.Process {
	t.Helper()
	return testhost.Start(t, testhost.Command(words(format, args...)...))
}

// paths are the ways between two ranks, as a group size and an environment.
var paths = []struct {
	name  string
	group int
	env   string
}{{"single copy", 64, "MPIWIRE_SINGLE_COPY=1"}, {"ring", 64, "MPIWIRE_SINGLE_COPY=0"}, {"tcp", 1, ""}}

type job []*testhost.Process

// startRoot starts rank 0 of a job on loopback, and returns the environment for the others.
func startRoot(t testing.TB, size int, line string) (*testhost.Process, string) {
	t.Helper()
	portFile := filepath.Join(t.TempDir(), "port")
	env := fmt.Sprintf("MPICH_JOBID=test MPICH_NPROC=%d MPICH_ROOTHOST=localhost", size)
	root := start(t, "%s MPICH_IPROC=0 MPICH_ROOTPORT=-1 MPICH_EXTRA=%s %s", env, portFile, line)
	var port []byte
	testhost.Eventually(func() bool {
		port, _ = os.ReadFile(portFile)
		return slices.Contains(port, '\n') || root.Ended()
	})
	return root, env + " MPICH_ROOTPORT=" + strings.TrimSpace(string(port))
}

// byHand starts a job with no launcher. Each group of ranks shares memory.
func byHand(t testing.TB, size, group int, format string, args ...any) job {
	t.Helper()
	line := func(rank int) string {
		low := rank / group * group
		return fmt.Sprintf("MPICH_SHM_LOW=%d MPICH_SHM_HIGH=%d ", low, min(low+group, size)-1) + fmt.Sprintf(format, args...)
	}
	root, env := startRoot(t, size, line(0))
	j := job{root}
	for rank := 1; rank < size; rank++ {
		j = append(j, start(t, "%s MPICH_IPROC=%d %s", env, rank, line(rank)))
	}
	return j
}

// onHosts starts one rank on each host, with no launcher.
func onHosts(hosts []*testhost.Host, format string, args ...any) (j job) {
	for rank, host := range hosts {
		j = append(j, host.Start(words("MPICH_JOBID=test MPIWIRE_SECRET=s MPICH_NPROC=%d MPICH_IPROC=%d %s", len(hosts), rank, fmt.Sprintf(format, args...))...))
	}
	return j
}

func (j job) ready() job {
	for _, p := range j {
		p.Await("ready")
	}
	return j
}

func (j job) cue() job {
	for _, p := range j {
		p.Signal(syscall.SIGUSR1)
	}
	return j
}

// succeeds checks that every rank but the victims exits with 0.
func (j job) succeeds(t testing.TB, victims ...int) job {
	t.Helper()
	for rank, p := range j {
		if status := p.Wait(); status != 0 && !slices.Contains(victims, rank) {
			t.Fatalf("rank %d: exit status %d\n%s", rank, status, j.output())
		}
	}
	return j
}

func (j job) output() (text string) {
	for _, p := range j {
		text += p.Output()
	}
	return text
}

// twoHosts is fry and jazz, on one bridge.
func twoHosts(t testing.TB) (fry, jazz *testhost.Host) {
	t.Helper()
	n := testhost.NewNetwork(t)
	fry, jazz = n.Host("fry").Plug("eth0", "lan", "192.0.2.1/24"), n.Host("jazz").Plug("eth0", "lan", "192.0.2.2/24")
	fry.Learn("jazz", "192.0.2.2")
	jazz.Learn("fry", "192.0.2.1")
	return fry, jazz
}

func readFile(t testing.TB, path ...string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func writeFile(t testing.TB, path, content string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o700); err != nil {
		t.Fatal(err)
	}
	return path
}

// gone waits until no process has that id, or it is only a zombie.
func gone(t testing.TB, pid string) {
	t.Helper()
	if !testhost.Eventually(func() bool {
		stat, err := os.ReadFile("/proc/" + pid + "/stat")
		return err != nil || strings.Contains(string(stat), ") Z ")
	}) {
		t.Fatalf("process %s is left", pid)
	}
}

func emptied(t testing.TB, folder string) {
	t.Helper()
	var left []os.DirEntry
	if !testhost.Eventually(func() bool { left, _ = os.ReadDir(folder); return len(left) == 0 }) {
		t.Fatalf("left in %s: %v", folder, left)
	}
}
