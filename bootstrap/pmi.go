package bootstrap

import (
	"bufio"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"strconv"
	"strings"
	"time"
)

// pmi speaks PMI-1: a request and its reply are each a line of key=value words.
type pmi struct {
	conn    net.Conn
	lines   *bufio.Scanner
	timeout time.Duration
	rank    int
	space   string
}

const (
	pmiKey = "mpiwire-root"
	// abortWait is how long a launcher has to act on an abort before the rank exits by itself.
	abortWait = time.Second
)

func readPMI(env Env, job *Job) error {
	conn, err := dialPMI(env, job.Timeout)
	if err != nil {
		return err
	}
	p := &pmi{conn: conn, lines: bufio.NewScanner(conn), timeout: job.Timeout}
	if err := p.greet(env, job); err != nil {
		_ = conn.Close()
		return err
	}
	p.rank, job.ID, job.channel = job.Rank, "pmi "+p.space, p
	return nil
}

func dialPMI(env Env, timeout time.Duration) (net.Conn, error) {
	if env.Has("PMI_PORT") && !env.Has("PMI_FD") {
		conn, err := net.DialTimeout("tcp", env.Get("PMI_PORT"), timeout)
		if err != nil {
			return nil, fmt.Errorf("PMI_PORT: %w", err)
		}
		return conn, nil
	}
	fd, err := env.number("PMI_FD", 0, math.MaxInt32)
	if err != nil {
		return nil, err
	}
	if !isInheritedSocket(env.Get("PMI_FD")) {
		return nil, fmt.Errorf("PMI_FD=%d is not the launcher's socket (did a wrapper close it?)", fd)
	}
	// Working on a copy and closing the original keeps the socket from our children.
	inherited := os.NewFile(uintptr(fd), "PMI_FD")
	defer func() { _ = inherited.Close() }()
	conn, err := net.FileConn(inherited)
	if err != nil {
		return nil, fmt.Errorf("PMI_FD=%d: %w", fd, err)
	}
	return conn, nil
}

func (p *pmi) greet(env Env, job *Job) (err error) {
	if env.Has("PMI_FD") {
		err = env.rankAndSize(job, "PMI_RANK", "PMI_SIZE")
	} else {
		err = p.learnRank(env, job)
	}
	if err != nil {
		return err
	}
	if _, err := p.call("init pmi_version=1 pmi_subversion=1", "response_to_init"); err != nil {
		return err
	}
	reply, err := p.call("get_my_kvsname", "my_kvsname")
	p.space = reply["kvsname"]
	return err
}

// learnRank is the greeting on PMI_PORT.
func (p *pmi) learnRank(env Env, job *Job) error {
	id, err := env.number("PMI_ID", 0, math.MaxInt32)
	if err != nil {
		return err
	}
	if _, err := p.call(fmt.Sprintf("initack pmiid=%d", id), "initack"); err != nil {
		return err
	}
	job.Rank, job.Size = -1, 0
	for range 3 {
		reply, err := p.read("set")
		if err != nil {
			return fmt.Errorf("PMI initack: %w", err)
		}
		if n, err := strconv.Atoi(reply["size"]); err == nil {
			job.Size = n
		}
		if n, err := strconv.Atoi(reply["rank"]); err == nil {
			job.Rank = n
		}
	}
	return nil
}

func (p *pmi) call(request, want string) (reply map[string]string, err error) {
	_ = p.conn.SetDeadline(time.Now().Add(p.timeout)) // a closed connection shows in the write
	if _, err = io.WriteString(p.conn, "cmd="+request+"\n"); err == nil {
		reply, err = p.read(want)
	}
	if err != nil {
		return nil, launcherFailed("PMI "+strings.Fields(request)[0], p.timeout, err)
	}
	return reply, nil
}

func launcherFailed(step string, timeout time.Duration, err error) error {
	if os.IsTimeout(err) {
		return fmt.Errorf("%s: no reply in %v (MPIWIRE_TIMEOUT); has every rank started and called Init?", step, timeout)
	}
	return fmt.Errorf("%s: %w", step, err)
}

func (p *pmi) read(want string) (map[string]string, error) {
	if p.lines.Scan() {
		return parsePMIReply(p.lines.Text(), want)
	}
	if err := p.lines.Err(); err != nil {
		return nil, err
	}
	return nil, io.ErrUnexpectedEOF
}

func parsePMIReply(line, want string) (map[string]string, error) {
	reply := map[string]string{}
	for word := range strings.FieldsSeq(line) {
		key, value, _ := strings.Cut(word, "=")
		reply[key] = value
	}
	if rc, has := reply["rc"]; reply["cmd"] != want || has && rc != "0" {
		return nil, fmt.Errorf("the launcher replied %.200q", line)
	}
	return reply, nil
}

func (p *pmi) share(value string) (string, error) {
	if p.rank == 0 {
		if _, err := p.call(fmt.Sprintf("put kvsname=%s key=%s value=%s", p.space, pmiKey, value), "put_result"); err != nil {
			return "", err
		}
	}
	if _, err := p.call("barrier_in", "barrier_out"); err != nil || p.rank == 0 {
		return value, err
	}
	reply, err := p.call(fmt.Sprintf("get kvsname=%s key=%s", p.space, pmiKey), "get_result")
	return reply["value"], err
}

func (p *pmi) abort(code int, _ string) {
	p.timeout = abortWait
	_, _ = p.call(fmt.Sprintf("abort exitcode=%d", code), "") // there is no reply
}

func (p *pmi) finalize() error {
	defer func() { _ = p.conn.Close() }()
	_, err := p.call("finalize", "finalize_ack")
	return err
}
