// Package testhost is for tests: it runs real processes, on this host or on hosts made of
// namespaces, which no packet leaves.
package testhost

import (
	"os"
	"os/exec"
	"testing"
)

// Skip skips a test that this machine cannot run. In CI, where it can run all, that is a failure.
func Skip(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("cannot be skipped in CI: %s", reason)
	}
	t.Skip(reason)
}

// NeedRoot skips the test unless it runs as root, with these programs on PATH.
func NeedRoot(t testing.TB, programs ...string) {
	t.Helper()
	if os.Geteuid() != 0 {
		Skip(t, "needs root, to make namespaces")
	}
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			Skip(t, "needs "+program+"; .ci/run lists the packages")
		}
	}
}
