package launch

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/term"

	"github.com/mpiwire/mpiwire/bootstrap"
)

// programs finds or builds what each app runs.
func (r *run) programs(ctx context.Context, folder *guardedFolder) (programs []program, err error) {
	for _, app := range r.Apps {
		p := program{Env: app.Env, Dir: app.Dir}
		if p.Path, p.Args, err = resolve(ctx, app.Command, folder, !r.local, r.Stderr); err != nil {
			return nil, err
		}
		if !r.local {
			p.Env = append(settingsToPassOn(), p.Env...)
			if p.load(); p.Dir == "" {
				p.Dir, _ = os.Getwd() // if it has gone, the hosts lack it too
				p.DirIsDefault = true
			}
		}
		programs = append(programs, p)
	}
	return programs, nil
}

// ranksEnvironment is this process's, without what belongs to a job that it is in.
func ranksEnvironment() bootstrap.Env {
	env := bootstrap.NewEnv(os.Environ())
	env.Enclose()
	return env
}

func settingsToPassOn() []string {
	return slices.DeleteFunc(ranksEnvironment().List(), func(entry string) bool {
		return !strings.HasPrefix(entry, "MPIWIRE_") && !strings.HasPrefix(entry, "MPICH_COMNIC=") || strings.HasPrefix(entry, "MPIWIRE_CLAIMED=")
	})
}

// openAgents gets each host ready to start ranks.
func (r *run) openAgents(programs []program) error {
	setups := map[string]*setup{}
	for rank, p := range r.places {
		if setups[p.host] == nil {
			setups[p.host] = &setup{
				JobID: r.id, Programs: map[int]program{}, HasRoot: rank == 0, Ports: r.settings.Ports,
				Relay: r.Label || !r.local, WholeLines: r.Label,
			}
		}
		setups[p.host].Programs[p.app] = programs[p.app]
	}
	connect, err := r.connector()
	if err != nil {
		return err
	}
	for host, s := range setups {
		conn, err := connect(host)
		if err != nil {
			return err
		}
		r.agents[host] = newAgentConn(host, conn, s, r.events)
	}
	return r.awaitAgents()
}

func (r *run) awaitAgents() error {
	for waiting := len(r.agents); waiting > 0; {
		select {
		case e := <-r.events:
			switch e.Kind {
			case eventFailure:
				return errors.New(string(e.Data))
			case eventReady:
				waiting--
			default:
				r.handle(e)
			}
		case sig := <-r.signals:
			if sig == syscall.SIGTSTP {
				r.suspend(false)
			} else if sig == syscall.SIGQUIT || slices.Contains(enders, sig) {
				r.status = 128 + int(sig.(syscall.Signal))
				return errors.New(sig.String())
			}
		case <-r.timeout:
			r.status = TimeoutStatus
			return errors.New("not every host was ready within -timeout")
		}
	}
	return nil
}

// sharesTerminal reports whether rank 0 reads our terminal. It must then be in our process group,
// which is the one that the shell moves between foreground and background.
func (r *run) sharesTerminal() bool {
	return r.local && r.Stdin != nil && term.IsTerminal(int(r.Stdin.Fd()))
}

func (r *run) startRanks() {
	root := r.agents[r.places[0].host]
	rootHost := root.address
	if len(r.agents) == 1 {
		rootHost = "127.0.0.1"
	}
	common := []string{
		"MPICH_JOBID=" + r.id, "MPIWIRE_SECRET=" + rand.Text(), "MPICH_NPROC=" + strconv.Itoa(len(r.places)),
		"MPICH_ROOT=" + net.JoinHostPort(rootHost, strconv.Itoa(root.port)),
	}
	if r.sharesTerminal() {
		r.witness = newWitness()
	}
	orders := map[string]*start{}
	for rank, p := range r.places {
		if orders[p.host] == nil {
			orders[p.host] = &start{Env: common, Bind: r.BindCores}
		}
		orders[p.host].Ranks = append(orders[p.host].Ranks, rankSpec{rank, p.app, p.shmLow, p.shmHigh})
	}
	r.running, r.starting, r.occupied = len(r.places), len(orders), len(orders)
	for host, o := range orders {
		r.agents[host].start(o)
	}
	if !r.local {
		go r.feedInput(root)
	}
}

func (r *run) closeAgents() {
	closed := make(chan struct{})
	for _, s := range r.agents {
		go func() { s.close(); closed <- struct{}{} }()
	}
	for open := len(r.agents); open > 0; {
		select {
		case <-closed:
			open--
		case e := <-r.events:
			if e.Kind == eventStdout || e.Kind == eventStderr {
				r.output.write(e)
			}
		}
	}
	r.output.endLines()
}
