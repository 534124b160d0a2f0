package launch

import (
	"bufio"
	"crypto/sha256"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Each host gets one ssh connection. A fixed script there reads this very executable from it, and
// runs that as an agent (agent.go), which takes orders and reports events over the same connection.
// So nothing of the user's, and no secret, passes through a shell or stands on a command line.
const agentScript = `sh -c 'd=$(mktemp -d) || exit; trap "rm -rf \"$d\"" EXIT; trap exit HUP PIPE TERM; ` +
	`head -c %d >"$d/mpiwire" && chmod 700 "$d/mpiwire" && "$d/mpiwire" ` + AgentCommand + `'`

const (
	// AgentCommand is the argument for which the executable must call Agent.
	AgentCommand = "agent"
	// agentGreeting ends whatever the remote shell's start-up files print.
	agentGreeting = "mpiwire agent "
	// The agent ends its ranks when it has heard nothing for silenceLimit, as sshd may take hours to
	// notice that the launcher's host has gone. A launcher that suspends itself says so first.
	pingEvery    = 5 * time.Second
	silenceLimit = time.Minute
)

// order is a message to an agent. At most one field is set.
type order struct {
	Program *program
	Digest  []byte // with Program, if the launcher has the executable
	Binary  []byte
	Start   *rankSpec
	Signal  syscall.Signal
	Input   []byte
	EndsIn  bool
}

// remote runs ranks on another host.
type remote struct {
	name    string
	address string // at which the other hosts can reach it; set before it is ready
	ssh     *exec.Cmd
	stdin   io.WriteCloser
	events  chan<- event
	orders  chan order
	ended   chan struct{}

	mu      sync.Mutex
	running map[int]bool
	closing bool
}

func newRemote(name string, client []string, agent []byte, p program, stderr *os.File, events chan<- event) (*remote, error) {
	args := slices.Concat(client[1:], []string{
		"-T", "-x", "-o", "BatchMode=yes", "-o", "ConnectTimeout=30", "-o", "ServerAliveInterval=5", "-o", "ServerAliveCountMax=5",
		"--", name, fmt.Sprintf(agentScript, len(agent)),
	})
	r := &remote{
		name: name, ssh: exec.Command(client[0], args...), events: events,
		orders: make(chan order, 256), ended: make(chan struct{}), running: map[int]bool{},
	}
	// Its own group keeps Ctrl-C from it: signals are for the ranks.
	r.ssh.Stderr, r.ssh.SysProcAttr = stderr, &syscall.SysProcAttr{Setpgid: true}
	stdout, err := r.ssh.StdoutPipe()
	if err == nil {
		r.stdin, err = r.ssh.StdinPipe()
	}
	if err == nil {
		err = r.ssh.Start()
	}
	if err != nil {
		return nil, err
	}
	go r.serve(agent, bufio.NewReader(stdout), p)
	return r, nil
}

func (r *remote) serve(agent []byte, from *bufio.Reader, p program) {
	defer close(r.ended)
	err := r.converse(agent, from, p)
	_ = r.stdin.Close()
	if exit := r.ssh.Wait(); exit != nil {
		err = fmt.Errorf("ssh: %w", exit)
	}
	r.mu.Lock()
	lost, closing := r.running, r.closing
	r.running = nil
	r.mu.Unlock()
	if closing {
		return
	}
	if len(lost) == 0 {
		r.events <- event{Kind: eventFailure, Data: fmt.Appendf(nil, "host %s: %v", r.name, err)}
	}
	for rank := range lost {
		r.events <- r.lostRank(rank)
	}
}

func (r *remote) lostRank(rank int) event {
	return event{Kind: eventExit, Rank: rank, Number: 255, Data: []byte("was lost with the connection to " + r.name)}
}

func (r *remote) converse(agent []byte, from *bufio.Reader, p program) error {
	if _, err := r.stdin.Write(agent); err != nil {
		return err
	}
	for r.address == "" {
		line, err := from.ReadString('\n')
		if err != nil {
			return errors.New("the agent did not start")
		}
		_, r.address, _ = strings.Cut(strings.TrimSpace(line), agentGreeting)
	}
	go r.sendOrders()
	r.orders <- order{Program: &p, Digest: p.digest}
	decoder := gob.NewDecoder(from)
	for {
		var e event
		if err := decoder.Decode(&e); err != nil {
			return errors.New("the connection ended")
		}
		switch e.Kind {
		case eventNeed:
			r.orders <- order{Binary: p.binary}
			continue
		case eventExit:
			r.mu.Lock()
			delete(r.running, e.Rank)
			r.mu.Unlock()
		case eventFailure:
			e.Data = fmt.Appendf(nil, "host %s: %s", r.name, e.Data)
		default:
		}
		r.events <- e
	}
}

func (r *remote) sendOrders() {
	encoder, ping := gob.NewEncoder(r.stdin), time.NewTicker(pingEvery)
	defer ping.Stop()
	for {
		var o order
		select {
		case o = <-r.orders:
		case <-ping.C:
		case <-r.ended:
			return
		}
		_ = encoder.Encode(o) // converse sees the connection end
	}
}

func (r *remote) start(spec rankSpec) {
	r.mu.Lock()
	if r.running == nil {
		go func() { r.events <- r.lostRank(spec.Rank) }()
	} else {
		r.running[spec.Rank] = true
	}
	r.mu.Unlock()
	r.send(order{Start: &spec})
}

func (r *remote) signal(sig syscall.Signal) { r.send(order{Signal: sig}) }

func (r *remote) input(data []byte) { r.send(order{Input: data, EndsIn: len(data) == 0}) }

// send drops the order if the connection has ended.
func (r *remote) send(o order) {
	select {
	case r.orders <- o:
	case <-r.ended:
	}
}

// close ends the agent's input, on which it ends its ranks and itself.
func (r *remote) close() {
	r.mu.Lock()
	r.closing = true
	r.mu.Unlock()
	_ = r.stdin.Close()
	select {
	case <-r.ended:
	case <-time.After(killGrace):
		_ = r.ssh.Process.Kill() // fails only if it has ended
		<-r.ended
	}
}

// load reads the executable, if this host has it, for the hosts that do not.
func (p *program) load() {
	if binary, err := os.ReadFile(p.Path); err == nil {
		digest := sha256.Sum256(binary)
		p.binary, p.digest = binary, digest[:]
	}
}
