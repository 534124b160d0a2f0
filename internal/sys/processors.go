package sys

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// maxProcessors is twice what Linux can be built for.
const maxProcessors = 16 << 10

// Allowed lists the processors that this thread may run on.
func Allowed() (processors []int, err error) {
	set := unix.NewCPUSet(maxProcessors)
	if err := unix.SchedGetaffinityDynamic(0, set); err != nil {
		return nil, os.NewSyscallError("sched_getaffinity", err)
	}
	for cpu, count := 0, set.Count(); len(processors) < count; cpu++ {
		if set.IsSet(cpu) {
			processors = append(processors, cpu)
		}
	}
	return processors, nil
}

// Bind confines this thread, and the processes that it starts, to one processor.
func Bind(cpu int) error {
	set := unix.NewCPUSet(cpu + 1)
	set.Set(cpu)
	return os.NewSyscallError("sched_setaffinity", unix.SchedSetaffinityDynamic(0, set))
}

// BusyTicks gives the time that each processor has worked so far, in hundredths of a second.
func BusyTicks() map[int]int {
	content, _ := os.ReadFile("/proc/stat") // without it, all look idle
	ticks := map[int]int{}
	for line := range strings.Lines(string(content)) {
		var cpu, user, nice, system int
		if _, err := fmt.Sscanf(line, "cpu%d %d %d %d", &cpu, &user, &nice, &system); err == nil && line[3] != ' ' {
			ticks[cpu] = user + nice + system
		}
	}
	return ticks
}

// Preemptions counts the times that another thread has taken a processor from this process.
func Preemptions() int64 {
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_SELF, &usage) // cannot fail
	return usage.Nivcsw
}
