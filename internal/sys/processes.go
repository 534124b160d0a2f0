// Package sys holds what differs by operating system: the poller, shared segments, the host's identity,
// processes and processors. It knows nothing of MPI.
package sys

import (
	"errors"
	"fmt"
	"iter"
	"os"
	"strconv"
	"strings"
	"syscall"
)

// Process is one process, as it was a moment ago.
type Process struct {
	Pid, Parent, Group int
	Name               string // the first 15 bytes of its executable's
	caught             uint64 // bit n-1: signal n
}

// Stat describes the process with that id, or "self".
func Stat(pid string) (p Process, err error) {
	content, err := os.ReadFile("/proc/" + pid + "/stat")
	if err != nil {
		return p, err
	}
	id, rest, _ := strings.Cut(string(content), " (")
	end := strings.LastIndex(rest, ") ") // the name may hold anything
	if end < 0 {
		return p, errors.New("process " + pid + " has just ended")
	}
	const caughtField = 31 // counting from the state
	var state string
	p.Name = rest[:end]
	if fields := strings.Fields(rest[end+1:]); len(fields) > caughtField {
		p.caught, _ = strconv.ParseUint(fields[caughtField], 10, 64)
	}
	_, err = fmt.Sscan(id+rest[end+1:], &p.Pid, &state, &p.Parent, &p.Group)
	return p, err
}

// Catches reports whether the process has a handler for the signal.
func (p Process) Catches(sig syscall.Signal) bool { return p.caught>>(sig-1)&1 != 0 }

// Environment is what the process was started with. It is empty if we may not see it.
func (p Process) Environment() []string { return p.list("environ") }

// Title is the command line, as ps shows it.
func (p Process) Title() string { return strings.TrimSpace(strings.Join(p.list("cmdline"), " ")) }

func (p Process) list(file string) []string {
	content, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", p.Pid, file))
	return strings.Split(string(content), "\x00")
}

// Ancestry yields this process, its parent, and so on, as far as they can be seen.
func Ancestry() iter.Seq[Process] {
	return func(yield func(Process) bool) {
		for p, err := Stat("self"); err == nil && yield(p); {
			p, err = Stat(strconv.Itoa(p.Parent))
		}
	}
}

// Descendants lists this process's children, theirs, and so on, parents first.
// It fails if /proc is another PID namespace's, where the ids would name strangers.
func Descendants() ([]Process, error) {
	self, err := Stat("self")
	if err != nil || self.Pid != os.Getpid() {
		return nil, errors.New("/proc does not show this PID namespace")
	}
	entries, err := os.ReadDir("/proc")
	children := map[int][]Process{}
	for _, entry := range entries {
		if name := entry.Name(); '0' <= name[0] && name[0] <= '9' {
			if p, err := Stat(name); err == nil {
				children[p.Parent] = append(children[p.Parent], p)
			}
		}
	}
	family := []Process{self}
	for i := 0; i < len(family); i++ {
		family = append(family, children[family[i].Pid]...)
		delete(children, family[i].Pid) // ids are reused, so the list could have a cycle
	}
	return family[1:], err
}
