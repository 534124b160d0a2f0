package bootstrap

import (
	"fmt"
	"os"

	"github.com/mpiwire/mpiwire/internal/sys"
)

// Contact is what a rank tells the others of itself.
type Contact struct {
	Hostname string
	// Host is equal among ranks that can reach each other's loopback and Unix sockets.
	// Launchers are not asked about that: they have been seen to be wrong.
	Host string
	User int
	// Processors is equal among ranks that compete for the same ones.
	Processors string
	Shm        Range
	Interfaces int // that MPICH_COMNIC names
	URIs       []string
}

// Contact describes this rank, but for its URIs.
func (j *Job) Contact() (Contact, error) {
	hostname, err := os.Hostname()
	if err != nil {
		return Contact{}, err
	}
	kernel, network, err := sys.Identity()
	if err != nil {
		return Contact{}, err
	}
	allowed, _ := sys.Allowed() // if a sandbox refuses, all ranks count as sharing them
	return Contact{
		Hostname: hostname, Host: digest(kernel, network), User: os.Geteuid(),
		Processors: digest(kernel, fmt.Sprint(allowed)), Shm: j.Shm, Interfaces: len(j.Interfaces),
	}, nil
}

// Directory holds the contacts, by rank.
type Directory []Contact

// CanShare reports whether two ranks could share memory.
func (d Directory) CanShare(a, b int) bool { return d[a].Host == d[b].Host && d[a].User == d[b].User }

// Shares reports whether two ranks talk through shared memory.
func (d Directory) Shares(a, b int) bool {
	return d[a].Shm.Has(b) && d[b].Shm.Has(a) && d.CanShare(a, b)
}

// LocalRanks counts the ranks that share memory with one, itself included.
func (d Directory) LocalRanks(rank int) (count int) {
	for other := range d {
		if d.Shares(rank, other) {
			count++
		}
	}
	return count
}
