package e2e

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mpiwire/mpiwire/internal/testhost"
)

func TestADeathWhileIdle(t *testing.T) {
	for _, victims := range [][]int{{0}, {3}, {0, 1}, {0, 2}} {
		j := byHand(t, 5, 2, "%s die-idle %s", ranks, strings.Trim(fmt.Sprint(victims), "[]")).ready()
		for _, victim := range victims {
			j[victim : victim+1].cue()
		}
		j.succeeds(t)
	}
}

func TestADeathInMidMessage(t *testing.T) {
	for _, path := range paths {
		for _, size := range []int{8, 100_000, 40 * mib} {
			for victim := range 2 {
				t.Run(fmt.Sprint(path.name, size, victim), func(t *testing.T) {
					byHand(t, 4, path.group, "%s %s die-streaming %d %d", path.env, ranks, victim, size).succeeds(t, victim)
				})
			}
		}
		byHand(t, 2, path.group, "%s %s die-after-sending", path.env, ranks).succeeds(t, 1)
	}
}

// The notice of the death races with the new link, so this takes many tries.
func TestAMessageOutlivesASenderThatHasJustLinked(t *testing.T) {
	for try := range 200 {
		victim, group := try%2, 1+try/2%2
		byHand(t, 2, group, "%s die-after-linking %d", ranks, victim).succeeds(t, victim)
	}
}

func TestLostListsWhomACallHasNamed(t *testing.T) {
	for _, group := range []int{1, 6} {
		j := byHand(t, 6, group, "%s die-unnoticed", ranks).ready()
		j[0].Signal(syscall.SIGSTOP)
		j[1:2].cue()[0].Wait()
		for _, p := range j[2:].cue() {
			p.Await("noticed")
		}
		j[0].Signal(syscall.SIGCONT)
		j[:1].cue()
		j[2:].succeeds(t)
	}
}

func TestADeathDuringFinalize(t *testing.T) {
	for _, victim := range []int{0, 2} {
		j := byHand(t, 4, 2, "%s die-finalizing %d", ranks, victim).ready()
		j[victim : victim+1].cue()
		for rank, p := range j {
			if rank != victim && p.Wait() <= 0 {
				t.Errorf("rank %d did not report the death:\n%s", rank, j.output())
			}
		}
		if !strings.Contains(j.output(), fmt.Sprintf("peer rank %d: died before the end of Finalize", victim)) {
			t.Errorf("nobody named rank %d:\n%s", victim, j.output())
		}
	}
}

func TestAbortEndsEveryRankWithoutALauncher(t *testing.T) {
	for _, rank := range []int{0, 2} {
		for _, p := range byHand(t, 4, 2, "%s abort %d 42", ranks, rank) {
			p.Exits(42)
		}
	}
}

func TestMandelOutlivesAWorker(t *testing.T) {
	const picture = "-size 900x600 -iterations 4000"
	// The worker dies when it has been given its first tiles.
	script := writeFile(t, t.TempDir()+"/worker", `#!/bin/sh
[ "$MPICH_IPROC" = 2 ] || exec "$@"
echo "worker $$"; MPIWIRE_DEBUG=1 exec "$@"`)
	run := start(t, "%s run -n 3 -keep-going %s %s %s", mpiwire, script, mandel, picture)
	var pid int
	_, _ = fmt.Sscan(run.Await(`(?s)worker (\d+).*link made`)[1], &pid)
	if err := syscall.Kill(pid, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	run.Exits(137, "tiles go to the others", "died", "wrote mandel.png")
	whole := start(t, "%s %s", mandel, picture).Exits(0)
	if readFile(t, run.Dir(), "mandel.png") != readFile(t, whole.Dir(), "mandel.png") {
		t.Error("the picture differs")
	}
}

const dropAll = `nft 'add table inet cut; add chain inet cut in { type filter hook input priority 0; }; add rule inet cut in %s drop'`

func TestAHostVanishes(t *testing.T) {
	testhost.NeedRoot(t, "nft")
	t.Parallel()
	for name, rule := range map[string]string{"from everybody": "iifname eth0", "from its peer alone": "ip saddr 192.0.2.2"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := testhost.NewNetwork(t)
			var hosts []*testhost.Host
			for i, name := range []string{"a", "b", "c"} {
				hosts = append(hosts, n.Host(name).Plug("eth0", "lan", fmt.Sprintf("192.0.2.%d/24", i+1)))
			}
			j := onHosts(hosts, "MPICH_ROOT=192.0.2.1:1 %s %s outlive", scaled("MPIWIRE_LIVENESS=4", ""), ranks).ready()
			hosts[2].Sh(dropAll, rule)
			cut := time.Now()
			j[1].Exits(3, "peer rank 2: ")
			j[2].Exits(3, "peer rank 1: ")
			t.Logf("both knew after %v", time.Since(cut).Round(time.Second))
		})
	}
}

func TestAStoppedRankIsNotDead(t *testing.T) {
	t.Parallel()
	fry, jazz := twoHosts(t)
	j := onHosts([]*testhost.Host{fry, fry, jazz}, "MPICH_ROOT=fry:1 %s %s outlive", scaled("MPIWIRE_LIVENESS=4", ""), ranks).ready()
	j[0].Signal(syscall.SIGSTOP)
	j[2].Signal(syscall.SIGSTOP)
	time.Sleep(scaled(12*time.Second, 150*time.Second))
	j[0].Signal(syscall.SIGCONT)
	j[2].Signal(syscall.SIGCONT)
	j.cue().succeeds(t)
}

func TestARankStoppedBeforeItsFirstLink(t *testing.T) {
	t.Parallel()
	j := byHand(t, 3, 2, "%s talk on-cue", ranks).ready()
	j[1].Signal(syscall.SIGSTOP)
	j.cue()
	time.Sleep(12 * time.Second) // longer than any limit on making a link
	j[1].Signal(syscall.SIGCONT)
	j.succeeds(t)
}

func TestSoak(t *testing.T) {
	seed := uint64(0)
	for end := time.Now().Add(scaled(8*time.Second, 15*time.Minute)); time.Now().Before(end) && !t.Failed(); seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			rng := rand.New(rand.NewPCG(seed, 0))
			j := byHand(t, 4, 2, "GOMAXPROCS=%d MPIWIRE_SINGLE_COPY=%d %s soak %d", 1+rng.IntN(3), seed%2, ranks, seed).ready()
			var victims []int
			for range rng.IntN(12) {
				time.Sleep(time.Duration(rng.IntN(60)) * time.Millisecond)
				rank := rng.IntN(len(j))
				j[rank].Signal(syscall.SIGSTOP)
				time.Sleep(time.Duration(rng.IntN(400>>rng.IntN(6))) * time.Millisecond)
				if other := rng.IntN(8 * len(j)); other < len(j) {
					victims = append(victims, other)
					j[other].Signal(syscall.SIGKILL)
				}
				j[rank].Signal(syscall.SIGCONT)
			}
			j.succeeds(t, victims...)
		})
	}
	t.Logf("%d jobs", seed)
}

// BenchmarkDeathNotice is the time from a rank's exit until three that never spoke to it know.
func BenchmarkDeathNotice(b *testing.B) {
	for _, victim := range []int{0, 3} {
		b.Run(fmt.Sprint("rank ", victim), func(b *testing.B) {
			for b.Loop() {
				b.StopTimer()
				j := byHand(b, 4, 2, "%s die-idle %d", ranks, victim).ready()
				b.StartTimer()
				j[victim : victim+1].cue()
				for rank := range 3 {
					j[(victim+1+rank)%4].Await("noticed")
				}
			}
		})
	}
}
