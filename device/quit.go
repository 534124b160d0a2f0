package device

import (
	"fmt"
	"os"
	"os/signal"
	"sync"
	"syscall"
)

// Under mpiwire run, a rank that is slow to reach Init answers SIGQUIT like the others, and goes on.
func init() {
	if rank := os.Getenv("MPICH_IPROC"); rank != "" && os.Getenv("MPIWIRE_LAUNCHER_PID") != "" {
		onQuit(func() { fmt.Fprintf(os.Stderr, "mpiwire: rank %s has not called Init\n", rank) })
	}
}

var quit struct {
	mu      sync.Mutex
	signals chan os.Signal // nil while report is
	report  func()
}

// onQuit sets what SIGQUIT does, and returns what it did. With nil, that is Go's own dump.
func onQuit(report func()) (before func()) {
	quit.mu.Lock()
	defer quit.mu.Unlock()
	before, quit.report = quit.report, report
	switch {
	case before == nil && report != nil:
		quit.signals = make(chan os.Signal, 1)
		signal.Notify(quit.signals, syscall.SIGQUIT)
		go answerQuits(quit.signals)
	case before != nil && report == nil:
		signal.Stop(quit.signals)
		close(quit.signals)
		quit.signals = nil
	}
	return before
}

func answerQuits(signals <-chan os.Signal) {
	for range signals {
		quit.mu.Lock()
		report := quit.report
		if quit.mu.Unlock(); report != nil {
			report()
		}
	}
}
