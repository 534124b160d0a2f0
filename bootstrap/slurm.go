package bootstrap

import (
	"errors"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"
)

// rootPortChoices is how many ports rank 0 may try when the launcher cannot tell the others its choice.
const rootPortChoices = 3

func readSlurm(env Env, job *Job) error {
	if err := env.rankAndSize(job, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"); err != nil {
		return err
	}
	id, err := env.require("SLURM_JOB_ID")
	if err != nil {
		return err
	}
	job.ID = "slurm " + id + "." + env.Get("SLURM_STEP_ID")
	nodes, err := expandNodeList(env.Get("SLURM_STEP_NODELIST"))
	if err != nil {
		return fmt.Errorf("SLURM_STEP_NODELIST=%s: %w", env.Get("SLURM_STEP_NODELIST"), err)
	}
	job.Root.Local, job.Root.Hosts = len(nodes) == 1, nodes[:1]
	if strings.Contains(env.Get("SLURM_DISTRIBUTION"), "arbitrary") {
		job.Root.Hosts = nodes
	}
	if err := job.choosePorts(env, "SLURM_STEP_RESV_PORTS"); err != nil {
		return err
	}
	return job.useKeyFile(env)
}

// choosePorts takes the root's ports from those that the launcher has reserved, or else derives
// them from the job's id, below the range from which the kernel gives out its own.
func (j *Job) choosePorts(env Env, reservedVariable string) error {
	ports, err := env.ports(reservedVariable)
	if len(ports) == 0 {
		low, count := 20000, 12000
		if j.Ports.Low > 0 {
			low, count = j.Ports.Low, j.Ports.High-j.Ports.Low+1
		}
		for i := range min(rootPortChoices, count) {
			ports = append(ports, low+(int(crc32.ChecksumIEEE([]byte(j.ID)))+i)%count)
		}
	}
	j.Root.Ports = ports[:min(len(ports), rootPortChoices)]
	return err
}

var errTooManyNodes = fmt.Errorf("it has over %d nodes, or a name of over 255 characters", MaxSize)

// expandNodeList expands a list such as n[01-03,7],gpu[1-2]b.
func expandNodeList(list string) (nodes []string, err error) {
	names := []string{""}
	for rest := list + ","; rest != ""; {
		end := strings.IndexAny(rest, "[],")
		text, mark := strings.TrimSpace(rest[:end]), rest[end]
		rest = rest[end+1:]
		suffixes := []string{""}
		if mark != ',' {
			ranges, after, closed := strings.Cut(rest, "]")
			if mark == ']' || !closed {
				return nil, errors.New("its brackets do not pair up")
			}
			if suffixes, err = expandRanges(ranges); err != nil {
				return nil, err
			}
			rest = after
		}
		if len(nodes)+len(names)*len(suffixes) > MaxSize || len(names[0])+len(text) > 255 {
			return nil, errTooManyNodes
		}
		var longer []string
		for _, name := range names {
			for _, suffix := range suffixes {
				longer = append(longer, name+text+suffix)
			}
		}
		if names = longer; mark == ',' {
			if names[0] == "" {
				return nil, errors.New("it lacks a node's name")
			}
			nodes, names = append(nodes, names...), []string{""}
		}
	}
	return nodes, nil
}

func expandRanges(ranges string) (numbers []string, err error) {
	for part := range strings.SplitSeq(ranges, ",") {
		first, last, isRange := strings.Cut(strings.TrimSpace(part), "-")
		if !isRange {
			last = first
		}
		low, lowErr := strconv.ParseUint(first, 10, 32)
		high, highErr := strconv.ParseUint(last, 10, 32)
		if lowErr != nil || highErr != nil || high < low {
			return nil, fmt.Errorf("%q is not a number or a range", part)
		}
		if uint64(len(numbers))+high-low >= MaxSize || len(first) > 255 {
			return nil, errTooManyNodes
		}
		for n := low; n <= high; n++ {
			numbers = append(numbers, fmt.Sprintf("%0*d", len(first), n))
		}
	}
	return numbers, nil
}
