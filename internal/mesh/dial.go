package mesh

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mpiwire/mpiwire/internal/handshake"
	"github.com/mpiwire/mpiwire/sock"
)

// maxRedials bounds the tries at a rank that keeps hanging up on us.
const maxRedials = 30

// Dial returns a proven connection to a rank, through a third if need be, and that third.
// It waits for a rank that is stopped, until ctx ends or the rank dies.
func (m *Mesh) Dial(ctx context.Context, rank int, purpose handshake.Purpose) (conn net.Conn, via int, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(m.lifetime(rank), cancel)()
	hello := handshake.Hello{Purpose: purpose, To: int32(rank)}
	conn, _, err = m.prove(ctx, m.attempts(rank), hello)
	if err == nil || m.sameHost(rank) || ctx.Err() != nil {
		return conn, Direct, err
	}
	m.job.Log.Debug("no direct path", "peer", rank, "cause", err)
	conn, via = m.dialRouted(ctx, hello)
	if conn == nil {
		return nil, Direct, fmt.Errorf("%w; and no third rank reaches both", err)
	}
	return conn, via, nil
}

// prove races the attempts, and returns the winner. It dials again if the acceptor hung up in the handshake, as it does
// when we were stopped for too long, or were crowded out by strangers.
func (m *Mesh) prove(ctx context.Context, attempts []sock.Attempt, hello handshake.Hello) (net.Conn, int, error) {
	hello.From = int32(m.job.Rank)
	for try := 1; ; try++ {
		conn, winner, err := sock.Race(ctx, attempts, func(_ int, conn net.Conn) error {
			sock.KeepAlive(conn, m.job.Liveness)
			_, err := handshake.Dial(conn, m.world.Key, hello)
			return err
		})
		if err == nil {
			m.job.Log.Debug("dialed", "peer", hello.To, "uri", attempts[winner].Name)
			if err = say(conn, picked); err == nil {
				return conn, winner, nil
			}
			_ = conn.Close()
		}
		// A Unix socket says EAGAIN when its backlog is full, which is no sign of death.
		if errors.Is(err, unix.EAGAIN) {
			try = min(try, maxRedials-1)
		} else if !hungUp(err) || try == maxRedials {
			return nil, 0, err
		}
		select {
		case <-time.After(time.Duration(try) * time.Millisecond):
		case <-ctx.Done():
			return nil, 0, err
		}
	}
}

func hungUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, unix.ECONNRESET) || errors.Is(err, unix.EPIPE)
}

// attempts lists the direct ways to a rank, the likeliest first.
func (m *Mesh) attempts(rank int) []sock.Attempt {
	if m.shares(rank) {
		return sock.Attempts(m.world.Directory[rank].URIs[0], nil, nil)
	}
	return m.tcpAttempts(m.tcpURIs(rank), m.chosen)
}

// tcpURIs keeps the peer's own order, which starts with its address that reached rank 0.
func (m *Mesh) tcpURIs(rank int) []string {
	uris := slices.DeleteFunc(slices.Clone(m.world.Directory[rank].URIs), sock.IsLocal)
	if m.sameHost(rank) {
		if len(m.chosen) > 0 {
			return uris
		}
		return preferring(uris, netip.Addr.IsLoopback)
	}
	// An address that this host has too, such as Docker's 172.17.0.1, would lead back here.
	uris = slices.DeleteFunc(uris, func(uri string) bool {
		addr := sock.AddressOf(uri)
		return addr.IsLoopback() || slices.ContainsFunc(m.ifaces, func(c sock.Interface) bool { return c.Has(addr) })
	})
	if m.world.Directory[rank].Host == m.world.Directory[0].Host {
		uris = preferring(uris, func(addr netip.Addr) bool { return addr == m.world.RootAddress })
	}
	return uris
}

// tcpAttempts dials from the given interfaces, each to its own subnet first; with none, from any.
func (m *Mesh) tcpAttempts(uris []string, from []sock.Interface) (attempts []sock.Attempt) {
	var farther []sock.Attempt
	for _, uri := range uris {
		if len(from) == 0 {
			attempts = append(attempts, sock.Attempts(uri, nil, m.ifaces)...)
		}
		for _, iface := range from {
			if addr := sock.AddressOf(uri); iface.Reaches(addr) && !addr.IsLinkLocalUnicast() {
				attempts = append(attempts, sock.Attempts(uri, &iface, nil)...)
			} else {
				farther = append(farther, sock.Attempts(uri, &iface, nil)...)
			}
		}
	}
	return append(attempts, farther...)
}
