package e2e

import (
	"strings"
	"testing"

	"github.com/mpiwire/mpiwire/internal/testhost"
)

func onEveryPath(t *testing.T, line func(t *testing.T) string) {
	for _, path := range paths {
		t.Run(path.name, func(t *testing.T) { t.Log(byHand(t, 2, path.group, "%s %s", path.env, line(t)).succeeds(t).output()) })
	}
}

func program(format string, args ...any) func(*testing.T) string {
	return func(*testing.T) string { return ranks + " " + strings.Join(words(format, args...), " ") }
}

func TestAWaitingRankSleeps(t *testing.T) {
	t.Parallel()
	t.Log(byHand(t, 3, 2, "%s idle", ranks).succeeds(t).output())
}

func TestMessagesMoveWhileARankComputes(t *testing.T) {
	for _, env := range []string{"", "GOMAXPROCS=1 "} {
		onEveryPath(t, func(t *testing.T) string { return env + ranks + " overlap " + t.TempDir() })
	}
}

func TestTheBackgroundRunsBesideGoroutinesThatCompute(t *testing.T) {
	for _, env := range []string{"", "GOMAXPROCS=1 "} {
		onEveryPath(t, func(*testing.T) string { return env + ranks + " compute" })
	}
}

func TestAStreamStarvesNothingOnASlowLink(t *testing.T) {
	fry, jazz := twoHosts(t)
	hosts := []*testhost.Host{fry, jazz}
	shape(hosts, 1000)
	for _, size := range []int{3000, 200_000, 400_000} {
		onHosts(hosts, "MPICH_ROOT=fry:1 %s overtake %d", ranks, size).succeeds(t)
	}
}

func TestAFloodIsBounded(t *testing.T) {
	onEveryPath(t, program("flood %d", scaled(600_000, 2_000_000)))
}

func TestQueuedSendsDoNotBlockAnotherTag(t *testing.T) {
	onEveryPath(t, program("envelopes %d", scaled(100_000, 1_000_000)))
}

func TestAFloodStarvesNoOtherTransport(t *testing.T) {
	byHand(t, 3, 2, "%s fair 1 2", ranks).succeeds(t)
	byHand(t, 3, 2, "%s fair 2 1", ranks).succeeds(t)
}

func TestAHugeMessage(t *testing.T) {
	size := scaled(100*mib+1, 4<<30+1)
	onEveryPath(t, program("huge %d", size))
	start(t, "%s huge %d", ranks, size).Exits(0)
}

func TestManyRanks(t *testing.T) {
	t.Log(start(t, "%s run -n 64 %s all-to-all 30000 %d", mpiwire, ranks, scaled(4, 140)).Exits(0).Output())
	start(t, "%s run -n %d -shm-group 64 %s all-to-all 100 1", mpiwire, scaled(96, 256), ranks).Exits(0)
	if *full {
		start(t, "%s run -n 256 %s all-to-all 100 1", mpiwire, ranks).Exits(0)
	}
}

func TestOutOfDescriptorsNamesTheLimit(t *testing.T) {
	for _, group := range []int{1, 12} {
		for _, rank := range []int{0, 5, 11} {
			j := byHand(t, 12, group, "%s few-descriptors %d", ranks, rank).ready().cue()
			for _, p := range j {
				p.Exits(1)
			}
			if !strings.Contains(j.output(), "ulimit -n") {
				t.Errorf("nobody named the limit of rank %d:\n%s", rank, j.output())
			}
		}
	}
}

const nobody = "setpriv --reuid 65534 --regid 65534 --clear-groups"

func TestContainers(t *testing.T) {
	testhost.NeedRoot(t, "unshare", "setpriv", "taskset")
	script := func(text string) string {
		return writeFile(t, t.TempDir()+"/wrapper", "#!/bin/sh\n"+text+` && exec "$@"`)
	}
	for name, wrapper := range map[string]string{
		"a tiny /dev/shm":      "unshare --mount " + script("mount -t tmpfs -o size=1m none /dev/shm"),
		"a read-only /dev/shm": "unshare --mount " + script("mount -t tmpfs -o ro none /dev/shm"),
		"single copy denied":   "env DENY_SINGLE_COPY=1",
		"denied to one rank":   script(`{ [ $MPICH_IPROC = 0 ] || export DENY_SINGLE_COPY=1; }`),
		"a PID namespace each": "unshare --pid --fork --kill-child --mount-proc",
		"one processor":        "taskset --cpu-list 0",
	} {
		t.Run(name, func(t *testing.T) {
			start(t, "MPIWIRE_SINGLE_COPY=1 %s run -n 3 %s %s talk", mpiwire, wrapper, ranks).Exits(0, "link 0-1 shm")
		})
	}
	t.Run("another user", func(t *testing.T) {
		start(t, "MPIWIRE_SINGLE_COPY=1 %s %s run -n 3 %s talk", nobody, mpiwire, ranks).Exits(0, "link 0-1 shm")
	})
}

func TestAnotherUserGetsNoSegment(t *testing.T) {
	testhost.NeedRoot(t, "setpriv")
	const shm = "MPICH_SHM_LOW=0 MPICH_SHM_HIGH=1 "
	root, env := startRoot(t, 2, shm+ranks+" talk")
	start(t, "%s MPICH_IPROC=1 %s %s %s talk", env, shm, nobody, ranks).Exits(0, "cannot share memory", "link 1-0 tcp")
	root.Exits(0)

	j := byHand(t, 2, 2, "%s outlive", ranks).ready()
	start(t, "%s ls /proc/%d/fd /proc/%[2]d/map_files", nobody, j[0].Pid()).Exits(2, "(?s)denied.*denied")
	j.cue().succeeds(t)
}
