package launch

import (
	"fmt"
	"os"

	"github.com/mpiwire/mpiwire/bootstrap"
)

// Self makes a command start its own ranks. If this process is in a job already, Self returns.
// Otherwise it runs the same command line as a job of that many ranks, and exits with its status.
func Self(ranks int) {
	if bootstrap.Launched(bootstrap.NewEnv(os.Environ())) {
		return
	}
	self, err := os.Executable()
	status := 1
	if err == nil {
		status, err = Run(Job{Apps: []App{{Command: append([]string{self}, os.Args[1:]...), Ranks: ranks}}, Stdout: os.Stdout, Stderr: os.Stderr})
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "mpiwire:", err)
	}
	os.Exit(status)
}
