package mesh

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"

	"github.com/mpiwire/mpiwire/internal/handshake"
	"github.com/mpiwire/mpiwire/sock"
)

// A route: the dialer proves itself to a third rank and names its target. The third proves itself
// to the target, says so to the dialer, and from then on copies bytes. The two ends then run a
// handshake of their own.

// maxRelays bounds the search for a third rank.
const maxRelays = 16

func relayDied(relay int) error {
	return fmt.Errorf("the link to it ran through rank %d, which has died", relay)
}

// relays lists living ranks that might reach the target: one for each host and number of interfaces.
// Rank 0 comes first, since every rank has reached it.
func (m *Mesh) relays(target int) (ranks []int) {
	directory := m.world.Directory
	for rank, contact := range directory {
		alike := func(other int) bool {
			return directory[other].Host == contact.Host && directory[other].Interfaces == contact.Interfaces
		}
		if rank != target && rank != m.job.Rank && !slices.ContainsFunc(ranks, alike) && m.lifetime(rank).Err() == nil {
			if ranks = append(ranks, rank); len(ranks) == maxRelays {
				break
			}
		}
	}
	return ranks
}

// dialRouted returns nil if no third rank can help.
func (m *Mesh) dialRouted(ctx context.Context, hello handshake.Hello) (conn net.Conn, via int) {
	relays := m.relays(int(hello.To))
	attempts := make([]sock.Attempt, len(relays))
	for i, relay := range relays {
		attempts[i] = sock.Attempt{Name: fmt.Sprintf("through rank %d", relay), Dial: func(ctx context.Context) (net.Conn, error) {
			return m.askRelay(ctx, relay, hello.To)
		}}
	}
	conn, winner, err := m.prove(ctx, attempts, hello)
	if err != nil {
		m.job.Log.Debug("no route", "peer", hello.To, "cause", err)
		return nil, Direct
	}
	return conn, relays[winner]
}

func (m *Mesh) askRelay(ctx context.Context, relay int, target int32) (net.Conn, error) {
	hello := handshake.Hello{Purpose: handshake.Route, To: int32(relay), Arg: target}
	conn, _, err := m.prove(ctx, m.tcpAttempts(m.tcpURIs(relay), m.chosen), hello)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if hear(conn) != picked {
		_ = conn.Close()
		return nil, errors.New("it cannot reach that rank either")
	}
	return conn, nil
}

// relay carries a connection to the target, which must be a rank of the job, until both ends are done.
func (m *Mesh) relay(from net.Conn, target int32) {
	if !m.isPeer(target) {
		return
	}
	hello := handshake.Hello{Purpose: handshake.Routed, To: target}
	to, _, err := m.prove(m.lifetime(int(target)), m.tcpAttempts(m.tcpURIs(int(target)), m.chosen), hello)
	if err != nil {
		return
	}
	defer closeWith(m.ctx, to)()
	if _, err := from.Write([]byte{picked}); err != nil {
		return
	}
	m.job.Log.Debug("relaying", "from", from.RemoteAddr(), "peer", target)
	var back sync.WaitGroup
	back.Go(func() { pump(from, to) })
	pump(to, from)
	back.Wait()
}

// pump copies until either side fails, which the two ranks see as the end of their link.
func pump(dst, src net.Conn) {
	_, _ = io.Copy(dst, src)
	if tcp, ok := dst.(*net.TCPConn); ok {
		_ = tcp.CloseWrite()
	}
}
