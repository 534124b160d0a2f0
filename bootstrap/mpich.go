package bootstrap

import (
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

var (
	// placementVariables apply under any launcher, unless they have come with an outer job's MPICH_IPROC.
	placementVariables = []string{"MPICH_ROOT", "MPICH_ROOTHOST", "MPICH_ROOTPORT", "MPICH_EXTRA", "MPICH_SHM_LOW", "MPICH_SHM_HIGH"}
	// mpichVariables make a partial environment when nothing gives a rank.
	mpichVariables = slices.Concat([]string{"MPICH_JOBID", "MPICH_NPROC"}, placementVariables, []string{"MPICH_COMNIC"})
)

func readMPICH(env Env, job *Job) (err error) {
	if err := env.rankAndSize(job, "MPICH_IPROC", "MPICH_NPROC"); err != nil {
		return err
	}
	job.ID, err = env.require("MPICH_JOBID")
	return err
}

// readPlacement applies the MPICH_ variables that hold under any launcher.
func (j *Job) readPlacement(env Env) error {
	if err := j.readShmRange(env); err != nil {
		return err
	}
	host, port, err := readRoot(env)
	if err != nil {
		return err
	}
	if host != "" {
		j.Root.Hosts, j.Root.Others = []string{host}, nil
	}
	if port > 0 {
		j.Root.Ports = []int{port}
	} else if j.Rank == 0 && len(j.Root.Ports) == 0 {
		j.Root.PortFile = env.Get("MPICH_EXTRA")
	}
	j.Root.Local = j.Root.Local && (host == "" || len(j.Root.Ports) == 0)
	switch {
	case j.Size == 1 || j.channel != nil || j.Root.Local:
	case j.Rank > 0 && len(j.Root.Hosts) == 0:
		return errors.New("neither MPICH_ROOT nor MPICH_ROOTHOST says where rank 0 is")
	case len(j.Root.Ports) == 0 && j.Rank > 0:
		return errors.New("rank 0's port is not given: set MPICH_ROOT=host:port, or MPICH_ROOTPORT")
	case len(j.Root.Ports) == 0 && j.Root.PortFile == "":
		return errors.New("the other ranks could not find this one: set MPICH_ROOT=host:port, " +
			"or MPICH_EXTRA to a file that gets the chosen port")
	}
	return nil
}

func (j *Job) readShmRange(env Env) (err error) {
	j.ShmStated = env.Has("MPICH_SHM_LOW") || env.Has("MPICH_SHM_HIGH")
	if !j.ShmStated {
		j.Shm = Range{0, j.Size - 1}
		if j.Launcher == "mpich" {
			j.Shm = Range{j.Rank, j.Rank}
		}
		return nil
	}
	if j.Shm.Low, err = env.number("MPICH_SHM_LOW", 0, j.Size-1); err != nil {
		return err
	}
	if j.Shm.High, err = env.number("MPICH_SHM_HIGH", 0, j.Size-1); err != nil {
		return err
	}
	// Our launcher's ranges span other hosts' ranks when the ranks wrap around the hosts.
	j.ShmStated = j.LauncherPID == 0
	if !j.Shm.Has(j.Rank) {
		return fmt.Errorf("MPICH_SHM_LOW=%d and MPICH_SHM_HIGH=%d do not include this rank", j.Shm.Low, j.Shm.High)
	}
	return nil
}

// readRoot merges the three variables that can name the root. The port is 0 if none gives one.
func readRoot(env Env) (host string, port int, err error) {
	var hostFrom, portFrom string
	for _, name := range []string{"MPICH_ROOT", "MPICH_ROOTHOST", "MPICH_ROOTPORT"} {
		h, p := splitHostPort(env.Get(name))
		if name == "MPICH_ROOTPORT" {
			h, p = "", env.Get(name)
		}
		n, err := strconv.Atoi(p)
		if p != "" && (err != nil || n < -1 || n > math.MaxUint16) {
			return "", 0, fmt.Errorf("%s=%s: the port is not a number from 1 to 65535", name, env.Get(name))
		}
		if _, err := netip.ParseAddr(h); err != nil && strings.ContainsAny(h, ":/[] \t") {
			return "", 0, fmt.Errorf("%s=%s is not host:port or [address]:port", name, env.Get(name))
		}
		if h != "" {
			if host != "" && !strings.EqualFold(h, host) {
				return "", 0, fmt.Errorf("%s and %s name different hosts, %s and %s", hostFrom, name, host, h)
			}
			host, hostFrom = h, name
		}
		if n > 0 {
			if port > 0 && n != port {
				return "", 0, fmt.Errorf("%s and %s give different ports, %d and %d", portFrom, name, port, n)
			}
			port, portFrom = n, name
		}
	}
	return host, port, nil
}

func splitHostPort(text string) (host, port string) {
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		return strings.TrimSuffix(strings.TrimPrefix(text, "["), "]"), ""
	}
	return strings.TrimSpace(host), strings.TrimSpace(port)
}
