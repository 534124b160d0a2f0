package launch

import (
	"errors"
	"os"
	"strings"
	"syscall"
	"time"
)

// site runs some of a job's ranks: those of one host.
type site interface {
	start(rank rankSpec)
	signal(sig syscall.Signal)
	// input passes on standard input for rank 0. Empty data ends it.
	input(data []byte)
	// close ends whatever is still running, and removes what was made.
	close()
}

// rankSpec is one rank to start.
type rankSpec struct {
	Rank int
	Env  []string
	Core int // the index among the allowed processors to bind to, or -1
}

// event is news from a site.
type event struct {
	Kind   eventKind
	Rank   int
	Number int
	Data   []byte
}

type eventKind uint8

const (
	eventStdout eventKind = iota + 1
	eventStderr
	eventPort    // Number is rank 0's port
	eventExit    // Number is the rank's exit status; Data says how it ended
	eventFailure // Data says why the site cannot go on
	eventInput   // rank 0 has taken the last input
	eventNeed    // an agent lacks the program
	eventReady   // an agent can start ranks
)

// program is what every rank of a site runs.
type program struct {
	Path string
	Args []string // with its own name
	Env  []string
	Dir  string
	// Relay says that output comes as events. Otherwise ranks write to our own files.
	Relay bool
	// DirIsDefault lets a host that lacks Dir use the user's home.
	DirIsDefault bool

	binary, digest []byte // see load
}

// openSites builds the program if need be, and gets each host ready to start ranks.
func (r *run) openSites(folder *guardedFolder, signals <-chan os.Signal) error {
	path, args, err := resolve(r.Command, folder, len(r.Hosts) > 0, r.Stderr)
	if err != nil {
		return err
	}
	if r.Timeout > 0 {
		r.timeout = time.After(r.Timeout)
		time.AfterFunc(r.Timeout, r.tellToEnd)
	}
	p := program{Path: path, Args: args, Env: r.Env, Dir: r.Dir, Relay: r.Label || len(r.Hosts) > 0}
	if len(r.Hosts) == 0 {
		r.sites[""] = newLocal(p, folder, r.Stdout, r.Stderr, func(e event) { r.events <- e })
		return nil
	}
	if p.load(); p.Dir == "" {
		p.Dir, _ = os.Getwd() // if it has gone, the hosts lack it too
		p.DirIsDefault = true
	}
	for _, entry := range ownEnvironment() {
		if strings.HasPrefix(entry, "MPIWIRE_") || strings.HasPrefix(entry, "MPICH_COMNIC=") {
			p.Env = append([]string{entry}, p.Env...)
		}
	}
	agent, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		return err
	}
	for _, place := range r.places {
		if r.sites[place.host] == nil {
			host, err := newRemote(place.host, r.SSH, agent, p, r.Stderr, r.events)
			if err != nil {
				return err
			}
			r.sites[place.host] = host
		}
	}
	for waiting := len(r.sites); waiting > 0; {
		select {
		case e := <-r.events:
			if e.Kind == eventFailure {
				return errors.New(string(e.Data))
			}
			waiting--
		case sig := <-signals:
			return errors.New(sig.String())
		case <-r.timeout:
			return errors.New("not every host was ready within -timeout")
		}
	}
	return nil
}
