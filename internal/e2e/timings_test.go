package e2e

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/mpiwire/mpiwire/internal/testhost"
)

func BenchmarkFirstMessage(b *testing.B) {
	for _, path := range []string{"shm", "tcp"} {
		for _, c := range []struct{ ranks, size int }{{16, 8}, {160, 8}, {16, mib}, {16, 10 * mib}} {
			b.Run(fmt.Sprintf("%s/%d ranks/%d B", path, c.ranks, c.size), func(b *testing.B) {
				group, total := map[string]int{"shm": c.ranks, "tcp": 1}[path], 0
				for b.Loop() {
					run := start(b, "%s run -n %d -shm-group %d %s first-message %d", mpiwire, c.ranks, group, ranks, c.size).Exits(0)
					median, _ := strconv.Atoi(run.Await(`(\d+) µs`)[1])
					total += median
				}
				b.ReportMetric(float64(total)/float64(b.N), "µs/link")
			})
		}
	}
}

// Four ranks print short lines into a pipe.
func BenchmarkOutput(b *testing.B) {
	fry, _, launcher, _ := sshCluster(b)
	for _, way := range [][2]string{{"plain", ""}, {"labelled", "-label-io"}, {"ssh", "-hosts fry,jazz"}} {
		for _, lines := range []int{4, 4_000_000, 40_000_000} {
			b.Run(fmt.Sprint(way[0], "/", lines), func(b *testing.B) {
				line := fmt.Sprintf("%s %s -n 4 seq %d | wc -l", strings.Join(launcher, " "), way[1], lines/4)
				for b.Loop() {
					testhost.Start(b, fry.Command("sh", "-c", line)).Exits(0, fmt.Sprintf("(?m)^%d$", lines))
				}
			})
		}
	}
}

func BenchmarkMandel(b *testing.B) {
	for _, size := range []string{"160x100", "1600x1000", "5060x3162"} {
		b.Run(size, func(b *testing.B) {
			for b.Loop() {
				start(b, "%s -size %s", mandel, size).Exits(0)
			}
		})
	}
}
