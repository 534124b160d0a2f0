package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	// launchLimit ends a launch that hangs. Its rows are then left empty.
	launchLimit = time.Minute
	// A peer that takes this many times our time in every row is not the best, and gets one round.
	hopeless = 30
	// returnProbes take a few seconds.
	returnProbes = 200
)

// placement holds the rounds run while the processors were at one distance from each other.
// A hypervisor may move them to another chiplet at any time, which changes times severalfold.
type placement struct {
	line    float64                // nanoseconds for a cache line to cross
	results map[string][][]float64 // by contender, then round, then row
}

func (p *placement) has(line float64) bool { return max(line, p.line) <= 2*min(line, p.line) }

// runner is a contender, or the floor. run returns nanoseconds for each row, or 0 for none.
type runner struct {
	name string
	run  func(batch []*row) ([]float64, error)
}

// measure gives the contenders rounds of each job, back to back, so that they see the same machine.
// It returns the rows that it has measured: twice, if the machine has offered two placements.
func measure(rows []*row, contenders []contender, rounds int) (measured []*row, err error) {
	for _, batch := range split(rows, func(a, b *row) bool { return a.job == b.job }) {
		fmt.Fprintf(os.Stderr, "%s/%s\n", batch[0].Suite, batch[0].Name)
		var runners []runner
		for _, c := range contenders {
			if _, command := c.launch(batch[0].job); command != nil && (!batch[0].Own || c.name == ours) {
				runners = append(runners, runner{c.name, c.run})
			}
		}
		if base := batch[0].Baseline; base != "" {
			runners = append(runners, runner{plain, func([]*row) ([]float64, error) {
				return contenders[0].run([]*row{{job: shm(base), Size: batch[0].Size}})
			}})
		}
		placements, err := runRounds(batch, append(runners, runner{floor, measureFloors}), rounds, cacheLineTime)
		if err != nil {
			return measured, err
		}
		for i, r := range batch {
			for nth, p := range placements {
				measured = append(measured, p.fill(*r, i, nth > 0))
			}
		}
	}
	return measured, nil
}

// fill gives a copy of the batch's row i its samples.
func (p *placement) fill(r row, i int, again bool) *row {
	r.Line, r.Again, r.Samples = p.line, again, map[string][]float64{}
	for name, results := range p.results {
		for _, result := range results {
			if result[i] > 0 {
				r.Samples[name] = append(r.Samples[name], result[i])
			}
		}
	}
	return &r
}

// runRounds returns the placements in which every runner has had its rounds. Ours runs first.
// When one is complete, it waits a little for the machine to return to another that has been begun.
func runRounds(batch []*row, runners []runner, rounds int, probe func() float64) ([]*placement, error) {
	var placements, complete []*placement
	probesLeft := returnProbes
	patience := 4 * rounds * len(runners) // after that many rounds, the machine is too restless to wait for
	for line := probe(); complete == nil || patience > 0; {
		i := slices.IndexFunc(placements, func(p *placement) bool { return p.has(line) || patience < 0 })
		if i < 0 {
			i, placements = len(placements), append(placements, &placement{line, map[string][][]float64{}})
		}
		p := placements[i]
		next := slices.MinFunc(runners, func(a, b runner) int { return p.done(a.name, rounds) - p.done(b.name, rounds) })
		if p.done(next.name, rounds) == rounds {
			if !slices.Contains(complete, p) {
				complete = append(complete, p)
			}
			if probesLeft--; probesLeft == 0 || len(complete) == len(placements) {
				break
			}
			line = probe()
			continue
		}
		patience--
		result, err := next.run(batch)
		if line = probe(); err == nil && (p.has(line) || patience < 0 || p.isHopeless(result)) {
			p.results[next.name] = append(p.results[next.name], result)
		} else if err != nil && next.name == ours {
			return nil, err
		} else if err != nil {
			fmt.Fprintln(os.Stderr, err)
			runners = slices.DeleteFunc(runners, func(r runner) bool { return r.name == next.name })
		}
		if patience == 0 && complete == nil {
			fmt.Fprintln(os.Stderr, "the processors keep moving, so these rows mix placements")
		}
	}
	return complete, nil
}

// done is how many of its rounds a runner has behind it.
func (p *placement) done(name string, rounds int) int {
	if results := p.results[name]; len(results) > 0 && p.isHopeless(results[0]) {
		return rounds
	}
	return len(p.results[name])
}

func (p *placement) isHopeless(result []float64) bool {
	own := p.results[ours]
	return len(own) > 0 && slices.EqualFunc(result, own[0], func(theirs, own float64) bool { return theirs > hopeless*own })
}

func (c contender) run(batch []*row) (result []float64, err error) {
	env, command := c.launch(batch[0].job)
	command = append(command, c.program)
	for _, r := range batch {
		if r.Workload != startup {
			command = append(command, r.spec())
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), launchLimit)
	defer cancel()
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	var stderr bytes.Buffer
	cmd.Env, cmd.Stderr, cmd.WaitDelay = append(os.Environ(), env...), &stderr, 5*time.Second
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) } // a launcher then ends its ranks
	start := time.Now()
	output, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s failed: %w\n%.500s", c.name, err, stderr.Bytes())
	}
	for _, r := range batch {
		nanoseconds := float64(time.Since(start))
		if r.Workload != startup {
			_, after, _ := strings.Cut(string(output), "result "+r.spec()+" ")
			figure, _, _ := strings.Cut(after, "\n")
			if nanoseconds, err = strconv.ParseFloat(figure, 64); err != nil {
				return nil, fmt.Errorf("%s gave no result for %s", c.name, r.Name)
			}
		}
		result = append(result, nanoseconds)
	}
	return result, nil
}
