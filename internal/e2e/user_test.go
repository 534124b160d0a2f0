package e2e

import (
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/mpiwire/mpiwire/internal/testhost"
)

// needingNoRoot are the files whose tests run on this host, and build nothing.
var needingNoRoot = []string{"start_test.go", "run_test.go", "reports_test.go"}

// Root is exempt from several of Linux's limits and checks.
func TestAsAnOrdinaryUser(t *testing.T) {
	t.Parallel()
	testhost.NeedRoot(t)
	tests := []string{"TestADeath.*", "TestAbort.*", "TestOutOfDescriptors.*", "TestManyRanks"}
	for _, file := range needingNoRoot {
		for _, found := range regexp.MustCompile(`(?m)^func (Test\w+)`).FindAllStringSubmatch(readFile(t, file), -1) {
			tests = append(tests, found[1])
		}
	}
	self := bin + "/e2e.test"
	if err := os.WriteFile(self, []byte(readFile(t, "/proc/self/exe")), 0o755); err != nil {
		t.Fatal(err)
	}
	const id = 65534 // nobody
	cmd := testhost.Command(self, "-built", bin, "-test.run", "^("+strings.Join(tests, "|")+")$", "-test.skip", "Builds|NothingOutlives")
	cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: id, Gid: id}}
	testhost.Start(t, cmd).Exits(0, "PASS")
}
