package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// launchLimit ends a launch that hangs. Its rows are then left empty.
const launchLimit = time.Minute

// measure gives the contenders turns at each job, back to back, so that they see the same machine.
func measure(rows []*row, contenders []contender, rounds int) error {
	for _, batch := range split(rows, func(a, b *row) bool { return a.job == b.job }) {
		fmt.Fprintf(os.Stderr, "%s/%s\n", batch[0].Suite, batch[0].Name)
		failed := map[string]bool{}
		for round := range rounds {
			for turn := range contenders {
				c := contenders[(turn+round)%len(contenders)]
				if failed[c.name] || batch[0].Own && c.name != ours {
					continue
				}
				if err := c.run(batch); err != nil && c.name == ours {
					return err
				} else if err != nil {
					failed[c.name] = true
					fmt.Fprintln(os.Stderr, err)
				}
			}
			if err := measureFloors(batch); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c contender) run(batch []*row) error {
	env, command := c.launch(batch[0].job)
	if command == nil {
		return nil
	}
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
		return fmt.Errorf("%s failed: %w\n%.500s", c.name, err, stderr.Bytes())
	}
	for _, r := range batch {
		nanoseconds := float64(time.Since(start))
		if r.Workload != startup {
			_, after, _ := strings.Cut(string(output), "result "+r.spec()+" ")
			figure, _, _ := strings.Cut(after, "\n")
			if nanoseconds, err = strconv.ParseFloat(figure, 64); err != nil {
				return fmt.Errorf("%s gave no result for %s", c.name, r.Name)
			}
		}
		r.Samples[c.name] = append(r.Samples[c.name], nanoseconds)
	}
	return nil
}
