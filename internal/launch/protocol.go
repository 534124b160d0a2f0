package launch

import (
	"crypto/sha256"
	"os"
	"syscall"
	"time"

	"github.com/mpiwire/mpiwire/sock"
)

// A launcher sends an agent a setup, any binary that it then asks for, and once every agent is ready,
// a start. Signals and input follow. The agent sends events.

const (
	// agentGreeting ends whatever the remote shell's start-up files print.
	agentGreeting = "mpiwire agent "
	// A remote agent ends its ranks when it has heard nothing for silenceLimit, as sshd may take hours to
	// notice that the launcher's host has gone. A launcher that suspends itself says so first.
	pingEvery    = 5 * time.Second
	silenceLimit = time.Minute
)

// order is a message to an agent. At most one field is set.
type order struct {
	Setup  *setup
	Binary *binaryOrder
	Start  *start
	Signal *signalOrder
	Input  []byte // for rank 0
	EndsIn bool
}

type setup struct {
	JobID    string
	Programs map[int]program // by app
	HasRoot  bool
	Ports    sock.PortRange
	// Relay says that output comes as events. Otherwise ranks write to the agent's own files.
	Relay, WholeLines bool
}

type program struct {
	Path string
	Args []string // with its own name
	Env  []string
	Dir  string
	// DirIsDefault lets a host that lacks Dir use the user's home.
	DirIsDefault bool
	Digest       []byte // if the launcher has the executable, and the agent is remote

	binary []byte `mpiwire:"-"`
}

// load reads the executable, if this host has it.
func (p *program) load() {
	p.binary, p.Digest = nil, nil
	if binary, err := os.ReadFile(p.Path); err == nil {
		digest := sha256.Sum256(binary)
		p.binary, p.Digest = binary, digest[:]
	}
}

type binaryOrder struct {
	App     int
	Content []byte
}

type start struct {
	Ranks []rankSpec
	Env   []string
	Bind  bool
}

type rankSpec struct{ Rank, App, ShmLow, ShmHigh int }

type signalOrder struct {
	Signal syscall.Signal
	// ReachedGroup says that the launcher's process group has had it already.
	ReachedGroup bool
}

// event is news from a host.
type event struct {
	Kind   eventKind
	Rank   int
	Number int
	Data   []byte
}

// noRank is the Rank of output that is the launcher's or ssh's.
const noRank = -1

type eventKind uint8

const (
	eventStdout eventKind = iota + 1
	eventStderr
	eventNeed    // the agent lacks the program of app Number
	eventReady   // it can start ranks; Number is the port that it keeps for rank 0
	eventStarted // it has started them all
	eventEntered // the rank has called Init
	eventJoined  // its Init has succeeded
	eventExit    // Number is the rank's exit status; Data says how it ended
	eventEmpty   // no process is left on the host, though ranks' exits may still be on their way
	eventFailure // Data says why the host cannot go on
	eventInput   // rank 0 has taken the last input
)
