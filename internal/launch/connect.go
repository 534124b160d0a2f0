package launch

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// Another host gets one connection. A fixed script there reads this very executable from it, and runs
// that as the agent. So nothing of the user's, and no secret, passes through a shell or stands on a command line.
const agentScript = `d=$(mktemp -d) || exit; trap "rm -rf \"$d\"" EXIT; trap exit HUP PIPE TERM; ` +
	`head -c %d >"$d/mpiwire" && chmod 700 "$d/mpiwire" && "$d/mpiwire" ` + agentArgument

// connection is a process that is, or leads to, an agent.
type connection struct {
	cmd    *exec.Cmd
	orders io.WriteCloser
	events io.ReadCloser
	agent  []byte // the executable to send first, unless the agent is local
}

// connector returns the way to start an agent on one of the job's hosts.
func (r *run) connector() (func(host string) (connection, error), error) {
	if r.local {
		return func(string) (connection, error) { return r.connectLocally() }, nil
	}
	agent, err := os.ReadFile("/proc/self/exe")
	script := fmt.Sprintf(agentScript, len(agent))
	return func(host string) (c connection, err error) {
		words := r.remoteShell(host, script)
		c = connection{cmd: exec.Command(words[0], words[1:]...), agent: agent}
		// Its own group keeps Ctrl-C from it: signals are for the ranks. Given our own standard error,
		// ssh would make that non-blocking. A connection that ssh keeps for later may hold the pipe open.
		c.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		c.cmd.Stderr, c.cmd.WaitDelay = eventWriter{stream{eventStderr, noRank}, func(e event) { r.events <- e }}, endGrace
		if c.events, err = c.cmd.StdoutPipe(); err == nil {
			c.orders, err = c.cmd.StdinPipe()
		}
		if err == nil {
			err = c.cmd.Start()
		}
		return c, err
	}, err
}

func (j *Job) remoteShell(host, script string) []string {
	if j.Srun {
		return []string{
			"srun", "--nodes=1", "--ntasks=1", "--nodelist=" + host, "--overlap", "--whole", "--cpu-bind=none", "--mpi=none",
			"--unbuffered", "--input=all", "--job-name=mpiwire", "sh", "-c", script,
		}
	}
	client := j.SSH
	if client == nil {
		client = []string{"ssh"}
	}
	if port := j.portOf(host); port > 0 {
		client = append(slices.Clip(client), "-p", strconv.Itoa(port))
	}
	return slices.Concat(client, []string{
		"-T", "-x", "-o", "BatchMode=yes", "-o", "ConnectTimeout=30", "-o", "ServerAliveInterval=5", "-o", "ServerAliveCountMax=5",
		"--", host, "sh -c '" + script + "'",
	})
}

// connectLocally gives the agent our own standard files. Its pipes keep their numbers, so that
// any other descriptors that the user has opened for the ranks keep theirs.
func (r *run) connectLocally() (c connection, err error) {
	ordersOut, ordersIn, err := os.Pipe()
	if err != nil {
		return c, err
	}
	defer func() { _ = ordersOut.Close() }()
	eventsOut, eventsIn, err := os.Pipe()
	if err != nil {
		return c, err
	}
	defer func() { _ = eventsIn.Close() }()
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{os.Args[0], agentArgument}, Env: ranksEnvironment().List(),
		Stdout: r.Stdout, Stderr: r.Stderr, SysProcAttr: &syscall.SysProcAttr{Setsid: !r.sharesTerminal()},
	}
	if r.Stdin != nil {
		cmd.Stdin = r.Stdin
	}
	for _, end := range []*os.File{ordersOut, eventsIn} {
		_, _ = unix.FcntlInt(end.Fd(), unix.F_SETFD, 0) // cannot fail
		cmd.Args = append(cmd.Args, strconv.Itoa(int(end.Fd())))
	}
	return connection{cmd: cmd, orders: ordersIn, events: eventsOut}, cmd.Start()
}

// eventWriter reports what is written to it as a stream's output.
type eventWriter struct {
	stream
	report func(event)
}

func (w eventWriter) Write(data []byte) (int, error) {
	w.report(event{Kind: w.kind, Rank: w.rank, Data: bytes.Clone(data)})
	return len(data), nil
}
