package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/mpiwire/mpiwire/internal/cli"
)

const (
	kib = 1 << 10
	mib = 1 << 20

	ours    = "mpiwire"
	floor   = "floor"
	plain   = "plain"
	startup = "startup"
)

// job is one launch. The rows that share one are measured in it together.
type job struct {
	Workload string `json:"workload"`
	Ranks    int    `json:"ranks"`
	TCP      bool   `json:"tcp"`
	ShmGroup int    `json:"shm_group,omitempty"`
	Own      bool   `json:"-"` // it has no twin
	// Baseline is the workload of ours, on two ranks, that it is compared with. The target is then an upper limit.
	Baseline string `json:"baseline,omitempty"`
}

// row is one line of the results.
type row struct {
	Suite string `json:"suite"`
	Name  string `json:"name"`
	job
	Size    int                  `json:"size"`
	Target  float64              `json:"target,omitempty"`
	Line    float64              `json:"cache_line_nanoseconds"`     // while it was measured
	Again   bool                 `json:"second_placement,omitempty"` // the row before is the same, at another distance
	Samples map[string][]float64 `json:"nanoseconds"`                // by contender, then round
}

func (r *row) spec() string { return fmt.Sprintf("%s:%d", r.Workload, r.Size) }

// sized is a size and the ratio that we aim for there, or 0.
type sized struct {
	size   int
	target float64
}

type table struct {
	suite string
	rows  []*row
}

// add makes a row for each size. In the name, {size} is that in bytes, and {count} as it is.
func (t *table) add(name string, j job, sizes ...sized) {
	for _, s := range sizes {
		t.rows = append(t.rows, &row{
			Suite: t.suite, job: j, Size: s.size, Target: s.target,
			Name: strings.NewReplacer("{size}", cli.Bytes(s.size), "{count}", fmt.Sprint(s.size)).Replace(name),
		})
	}
}

func allRows() []*row {
	var t table
	t.addCore()
	t.addCollectives()
	t.addVariants()
	t.addStates()
	t.addCalls()
	return t.rows
}

func shm(workload string) job { return job{Workload: workload, Ranks: 2} }

func tcp(workload string) job { return job{Workload: workload, Ranks: 2, TCP: true} }

func (t *table) addCore() {
	t.suite = "core"
	standard := func(targets ...float64) (sizes []sized) {
		for i, size := range []int{8, 256, 4 * kib, 64 * kib, mib, 16 * mib}[:len(targets)] {
			sizes = append(sizes, sized{size, targets[i]})
		}
		return sizes
	}
	t.add("shm bounce {size}", shm("bounce"), standard(1.5, 1.3, 1.1, 1, 2, 2)...)
	t.add("shm touched {size}", shm("touched"), standard(1.5, 1.3, 1.1, 1, 1.1, 1.25)...)
	t.add("shm stream {size}", shm("stream"), standard(1.7, 1.5, 1.2, 1.5, 1.5)...)
	t.add("shm exchange {size}", shm("exchange"), sized{8, 1.5}, sized{4 * kib, 1.1}, sized{mib, 1})
	t.add("tcp bounce {size}", tcp("bounce"), standard(1.1, 1.1, 1.1, 1, 1, 1)...)
	t.add("tcp stream {size}", tcp("stream"), standard(10, 8, 4, 1, 1)...)
	t.add("match {count} receives", shm("match"), sized{10_000, 2})
	t.add("ring of 8", job{Workload: "ring", Ranks: 8}, sized{8, 1})
	t.add("ring of 32", job{Workload: "ring", Ranks: 32}, sized{8, 1})
	t.add("startup of 64", job{Workload: startup, Ranks: 64}, sized{0, 10})
}

func (t *table) addCollectives() {
	t.suite = "collectives"
	const withinAFifth = 0.83
	for _, aim := range []struct {
		ranks        int
		small, large float64
	}{{2, 2, 1.1}, {8, 1, 1}} {
		add := func(workload, name string, sizes ...sized) {
			t.add(fmt.Sprintf("%s%s, %d ranks", workload, name, aim.ranks), job{Workload: workload, Ranks: aim.ranks}, sizes...)
		}
		add("barrier", "", sized{0, aim.small})
		add("allreduce", " {size}", sized{8, aim.small}, sized{mib, aim.large})
		add("bcast", " {size}", sized{8, 1}, sized{mib, aim.large})
		for _, workload := range []string{"reduce", "gather", "scatter", "allgather", "alltoall"} {
			add(workload, " {size}", sized{8, withinAFifth}, sized{256 * kib, withinAFifth})
		}
	}
}

func at(sizes ...int) (list []sized) {
	for _, size := range sizes {
		list = append(list, sized{size: size})
	}
	return list
}

func (t *table) addVariants() {
	t.suite = "variants"
	t.add("shm unaligned {size}", shm("unaligned"), at(8, 5000, 100_000, 3_000_000)...)
	t.add("shm anysource {size}", shm("anysource"), at(8)...)
	t.add("tcp anysource {size}", tcp("anysource"), at(8)...)
	t.add("shm ssend {size}", shm("ssend"), at(8, 64*kib)...)
}

var receivingCalls = [][2]string{
	{"wait", "Irecv and Wait"}, {"test", "Irecv and Test"}, {"probe", "Probe"}, {"iprobe", "Iprobe"}, {"recvappend", "RecvAppend"},
}

// addStates times 8 bytes in states that a real program is in, against the plain case.
func (t *table) addStates() {
	t.suite = "states"
	add := func(name string, j job, limit float64) {
		j.Own, j.Ranks, j.Baseline = true, max(j.Ranks, 2), cmp.Or(j.Baseline, "bounce")
		t.add(name, j, sized{8, limit})
	}
	add("beside a pending AnySource receive", job{Workload: "besidewildcard"}, 1.15)
	add("beside two TCP peers", job{Workload: "besidepeers", Ranks: 4, ShmGroup: 2}, 1.15)
	add("beside 64 idle local peers", job{Workload: "besidepeers", Ranks: 66}, 1.15)
	add("beside a backlog to another rank", job{Workload: "besidebacklog", Ranks: 3}, 1.15)
	add("after a death", job{Workload: "afterdeath", Ranks: 3}, 1.15)
	add("after a failed collective", job{Workload: "afterfailure"}, 1.15)
	add("with AnySource, among three peers", job{Workload: "amongpeers", Ranks: 4}, 1.15)
	for _, call := range receivingCalls {
		add("with "+call[1], job{Workload: call[0]}, 1.5)
	}
	add("stream from four goroutines", job{Workload: "goroutines", Baseline: "stream"}, 1.5)
}

func (t *table) addCalls() {
	t.suite = "calls"
	own := func(workload string) job { return job{Workload: workload, Ranks: 2, Own: true} }
	for _, call := range [][2]string{{"context", "a new context"}, {"fresh", "Recv into a new slice"}, {"value", "SendValue"}} {
		t.add("bounce {size} with "+call[1], own(call[0]), at(8, mib)...)
	}
	t.add("bounce {size} with Done", own("done"), at(8, mib)...)
	for _, call := range receivingCalls {
		t.add("bounce {size} with "+call[1], own(call[0]), at(mib)...)
	}
	t.add("bounce of a small struct with SendValue", own("struct"), at(0)...)
	t.add("Split", own("split"), at(0)...)
	t.add("WaitAny over {count}", own("waitany"), at(100, 10_000)...)
	for _, pattern := range [][2]string{
		{"unexpected", "no wildcard"}, {"wildsource", "AnySource"}, {"wildtag", "AnyTag"}, {"wildboth", "both wildcards"},
	} {
		t.add("{count} unexpected, "+pattern[1], own(pattern[0]), at(10_000, 100_000)...)
	}
}
