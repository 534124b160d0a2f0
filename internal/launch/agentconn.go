package launch

import (
	"bufio"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/mpiwire/mpiwire/internal/codec"
)

// agentConn is the launcher's side of one host's agent.
type agentConn struct {
	connection
	name string
	// These are set before it is ready.
	address string // at which the other hosts can reach it
	port    int    // for rank 0, if that is here

	empty bool // eventEmpty has come

	news  chan<- event
	queue chan order
	ended chan struct{}

	mu      sync.Mutex
	running map[int]bool // nil once the connection has ended
	closing bool
	ready   bool
}

func newAgentConn(name string, conn connection, s *setup, news chan<- event) *agentConn {
	c := &agentConn{connection: conn, name: name, news: news, queue: make(chan order, 256), ended: make(chan struct{}), running: map[int]bool{}}
	go c.serve(s)
	return c
}

func (s *agentConn) serve(setup *setup) {
	defer close(s.ended)
	err := s.converse(setup)
	_ = s.orders.Close()
	if exit := s.cmd.Wait(); exit != nil && !errors.Is(exit, exec.ErrWaitDelay) {
		err = fmt.Errorf("%s: %w", s.cmd.Args[0], exit)
	}
	s.mu.Lock()
	lost, closing := s.running, s.closing
	s.running = nil
	s.mu.Unlock()
	if closing {
		return
	}
	if len(lost) == 0 {
		s.news <- s.failure(err.Error())
	}
	for rank := range lost {
		s.news <- s.lostRank(rank)
	}
	if !s.empty {
		s.news <- event{Kind: eventEmpty}
	}
}

func (s *agentConn) failure(why string) event {
	if s.agent != nil {
		why = fmt.Sprintf("host %s: %s", s.name, why)
	}
	return event{Kind: eventFailure, Data: []byte(why)}
}

func (s *agentConn) lostRank(rank int) event {
	how := "was lost with the connection to " + s.name
	if s.agent == nil {
		how = "was lost with the agent that started it"
	}
	return event{Kind: eventExit, Rank: rank, Number: 255, Data: []byte(how)}
}

func (s *agentConn) converse(setup *setup) error {
	from := bufio.NewReader(s.events)
	if s.agent != nil {
		if err := s.deliverAgent(from); err != nil {
			return err
		}
	}
	go s.sendOrders()
	s.queue <- order{Setup: setup}
	for {
		e, err := codec.Read[event](from)
		if err != nil {
			return errors.New("the connection to the agent ended")
		}
		switch e.Kind {
		case eventNeed:
			s.queue <- order{Binary: &binaryOrder{e.Number, setup.Programs[e.Number].binary}}
			continue
		case eventReady:
			s.mu.Lock()
			s.port, s.ready = e.Number, true
			s.mu.Unlock()
		case eventEmpty:
			s.empty = true
		case eventExit:
			s.mu.Lock()
			delete(s.running, e.Rank)
			s.mu.Unlock()
		case eventFailure:
			e = s.failure(string(e.Data))
		default:
		}
		s.news <- e
	}
}

func (s *agentConn) deliverAgent(from *bufio.Reader) error {
	if _, err := s.orders.Write(s.agent); err != nil {
		return err
	}
	for s.address == "" {
		line, err := from.ReadString('\n')
		if err != nil {
			return errors.New("the agent did not start")
		}
		_, s.address, _ = strings.Cut(strings.TrimSpace(line), agentGreeting)
	}
	return nil
}

func (s *agentConn) sendOrders() {
	ping := time.NewTicker(pingEvery)
	defer ping.Stop()
	for {
		var o order
		select {
		case o = <-s.queue:
		case <-ping.C:
		case <-s.ended:
			return
		}
		if codec.Write(s.orders, o) != nil {
			_ = s.orders.Close() // the agent then ends, which converse sees
		}
	}
}

func (s *agentConn) start(o *start) {
	s.mu.Lock()
	for _, spec := range o.Ranks {
		if s.running == nil {
			go func() { s.news <- s.lostRank(spec.Rank) }()
		} else {
			s.running[spec.Rank] = true
		}
	}
	s.mu.Unlock()
	s.send(order{Start: o})
}

// send drops the order if the connection has ended.
func (s *agentConn) send(o order) {
	select {
	case s.queue <- o:
	case <-s.ended:
	}
}

// close ends the agent's input, on which it ends its ranks and itself.
func (s *agentConn) close() {
	s.mu.Lock()
	s.closing = true
	connecting := !s.ready && s.agent != nil && s.running != nil
	s.mu.Unlock()
	if _ = s.orders.Close(); connecting {
		_ = s.cmd.Process.Signal(syscall.SIGTERM) // it may not be reading yet
	}
	select {
	case <-s.ended:
	case <-time.After(2 * killGrace):
		_ = s.cmd.Process.Kill() // fails only if it has ended
		<-s.ended
	}
}
