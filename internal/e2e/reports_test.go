package e2e

import (
	"strings"
	"syscall"
	"testing"

	"github.com/mpiwire/mpiwire/internal/testhost"
)

func TestAStallExplainsItself(t *testing.T) {
	const site = ` at \S+/ranks/main.go:\d+, for \S+: `
	for line, want := range map[string]string{
		ranks + " stuck ssend":                    "blocked: Ssend" + site + "synchronous send of 5 bytes to rank 1, tag 3\n  unmatched message: 5 bytes from rank 1, tag 3",
		ranks + " stuck tag":                      "blocked: Recv" + site + "receive of up to 5 bytes from rank 1, tag 42\n  unmatched message: 5 bytes from rank 1, tag 24",
		ranks + " stuck value":                    "blocked: RecvValue" + site + "wait for a message from rank 1, tag 6",
		"MPIWIRE_SYNC=1 " + ranks + " stuck send": "blocked: Send" + site + "synchronous send",
	} {
		byHand(t, 2, 2, "MPIWIRE_STALL=300ms %s", line)[0].Await("rank 0 has stalled for over 300ms; it is waiting\n  " + want)
	}
}

func TestSIGQUITReportsAndTheJobGoesOn(t *testing.T) {
	run := start(t, "%s run -n 2 %s stuck tag", mpiwire, ranks)
	run.Await("(?s)ready.*ready")
	testhost.Eventually(func() bool {
		run.Signal(syscall.SIGQUIT)
		return run.Ended() || strings.Contains(run.Output(), "rank 1 is waiting\n  blocked: Recv")
	})
	run.Signal(syscall.SIGTERM)
	run.Exits(128 + int(syscall.SIGTERM))
}

func TestWarningsThatComeUnasked(t *testing.T) {
	t.Parallel()
	alone, held := byHand(t, 2, 2, "%s stuck alone", ranks), byHand(t, 2, 2, "%s stuck flood", ranks)
	start(t, "%s run -n 2 %s untidy", mpiwire, ranks).Exits(0, "nobody received: 3 bytes from rank 0, tag 9", "nobody waited for: 1")
	alone[1].Await("rank 1 is alone")
	held[0].Await("(?s)rank 0 has had a send held back.*60000 bytes to rank 1")
	if count := strings.Count(alone[1].Output(), "is alone"); count != 1 {
		t.Errorf("said so %d times", count)
	}
}
