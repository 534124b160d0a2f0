package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"time"

	"github.com/mpiwire/mpiwire/internal/codec"
	"github.com/mpiwire/mpiwire/internal/handshake"
	"github.com/mpiwire/mpiwire/internal/wire"
	"github.com/mpiwire/mpiwire/sock"
)

func (j *Job) join(ctx context.Context, listen Listen) (*World, error) {
	uris := j.rootURIs(j.Root.Hosts, j.Root.Ports)
	if j.channel != nil {
		self, err := j.Contact()
		if err != nil {
			return nil, err
		}
		shared, err := j.shareRoot(self.Host, nil)
		if err != nil {
			return nil, err
		}
		if len(uris) == 0 {
			uris = shared
		}
	}
	j.waitFor(func() string { return fmt.Sprintf("rank 0 at %v", uris) })
	conn, session, err := j.dialRoot(ctx, uris)
	if err != nil {
		return nil, err
	}
	j.Log.Debug("reached rank 0", "at", conn.RemoteAddr(), "from", conn.LocalAddr())
	j.waitFor(func() string { return "the other ranks; it has reached rank 0" })
	world, err := j.register(conn, session, listen)
	if err != nil {
		_ = conn.Close()
	}
	return world, err
}

// dialRoot tries until rank 0 answers, since it may start later, and so may its name.
func (j *Job) dialRoot(ctx context.Context, uris []string) (net.Conn, handshake.Key, error) {
	key := handshake.DeriveKey(j.ID, j.Secret)
	var lastErr error
	for round, pause := 0, 2*time.Millisecond; ; round, pause = round+1, min(2*pause, 250*time.Millisecond) {
		attempts, err := j.rootAttempts(slices.Concat(uris, j.rootURIs(j.Root.someOthers(round), j.Root.Ports)))
		if err != nil {
			return nil, key, err
		}
		sessions := make([]handshake.Key, len(attempts))
		// A round is bounded, so that a stranger who accepts and says nothing does not keep us from the other ports.
		bounded, cancel := context.WithTimeout(ctx, 10*time.Second)
		conn, winner, err := sock.Race(bounded, attempts, func(i int, conn net.Conn) (err error) {
			sessions[i], err = handshake.Dial(conn, key, handshake.Hello{Purpose: handshake.Join, From: int32(j.Rank)})
			return err
		})
		cancel()
		if err == nil {
			return conn, sessions[winner], nil
		}
		if turnedAway(err) {
			return nil, key, fmt.Errorf("cannot join rank 0: %w", err)
		}
		if lastErr == nil || ctx.Err() == nil {
			lastErr = err
			j.waitFor(func() string { return fmt.Sprintf("rank 0 at %v (%.400v)", uris, err) })
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil, key, fmt.Errorf("could not reach rank 0 in %v (MPIWIRE_TIMEOUT): %w", j.Timeout, lastErr)
		}
	}
}

// othersPerRound keeps the ranks of a large job from dialing every node while rank 0 is slow to start.
const othersPerRound = 16

// someOthers goes through the unlikely hosts, a few in each round after the first.
func (r Root) someOthers(round int) []string {
	if round == 0 || len(r.Others) == 0 {
		return nil
	}
	batches := (len(r.Others) + othersPerRound - 1) / othersPerRound
	batch := r.Others[(round-1)%batches*othersPerRound:]
	return batch[:min(len(batch), othersPerRound)]
}

func (j *Job) rootAttempts(uris []string) (attempts []sock.Attempt, err error) {
	var ifaces []sock.Interface
	if !j.Root.loopback().IsValid() {
		if ifaces, err = sock.Interfaces(); err != nil {
			return nil, err
		}
	}
	for _, uri := range uris {
		attempts = append(attempts, sock.Attempts(uri, nil, ifaces)...)
	}
	return attempts, nil
}

// turnedAway reports whether every address has given an answer that trying again would not change.
func turnedAway(err error) bool {
	var failures sock.RaceError
	return errors.As(err, &failures) && !slices.ContainsFunc(failures, func(err error) bool {
		return !errors.Is(err, handshake.ErrKey) && !errors.Is(err, handshake.ErrVersion)
	})
}

func (j *Job) register(conn net.Conn, session handshake.Key, listen Listen) (*World, error) {
	sock.KeepAlive(conn, j.Liveness)
	contact, err := listen(Reach{Loopback: j.Root.loopback(), Source: sock.IP(conn.LocalAddr())})
	if err != nil {
		return nil, err
	}
	// Rank 0 started its own wait before we reached it, and its time-out can name the missing ranks.
	_ = conn.SetDeadline(time.Now().Add(j.patience() + time.Second))
	if err := codec.Write(conn, joinRequest{j.Size, contact}); err != nil {
		return nil, j.rootFailed(err)
	}
	reply, err := codec.Read[joinReply](conn)
	if err != nil {
		return nil, j.rootFailed(err)
	}
	if err := reply.err(); err != nil {
		return nil, err
	}
	directory, err := codec.Read[Directory](conn)
	if err != nil || len(directory) != j.Size {
		return nil, j.rootFailed(err)
	}
	_ = conn.SetDeadline(time.Time{})
	return &World{
		Directory: directory, Key: session.Mask(reply.Key),
		Control: map[int]net.Conn{0: conn}, RootAddress: sock.IP(conn.RemoteAddr()),
	}, nil
}

func (j *Job) rootFailed(err error) error {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return fmt.Errorf("joined rank 0, but the job was not complete in %v (MPIWIRE_TIMEOUT)", j.Timeout)
	}
	return &wire.PeerError{Rank: 0, Err: fmt.Errorf("died during Init, or already has this rank (%w)", err)}
}
