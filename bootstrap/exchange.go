package bootstrap

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/mpiwire/mpiwire/internal/handshake"
	"github.com/mpiwire/mpiwire/internal/wire"
	"github.com/mpiwire/mpiwire/sock"
)

// The exchange: each rank dials rank 0 (join.go), proves itself and sends a joinRequest. When all
// have, rank 0 (gather.go) sends each a joinReply and the directory, and closes its port.

const (
	// Impatience is how long Init waits before it says what for.
	Impatience = 5 * time.Second
	forever    = 100 * 365 * 24 * time.Hour
)

// World is the result of the exchange.
type World struct {
	Directory Directory
	Key       handshake.Key // for links; fresh
	// Control holds, by rank, the connections that the exchange was made on.
	Control map[int]net.Conn
	// RootAddress is the address at which this rank reached rank 0, if it was an IP address.
	RootAddress netip.Addr
}

// Reach is what a rank knows of its job's extent when it must start to listen.
type Reach struct {
	Loopback netip.Addr // if valid, every rank is on this host, and this address will do
	Source   netip.Addr // if valid, this rank's address that reached rank 0
}

// Listen starts to listen for links, and returns this rank's contact.
type Listen func(Reach) (Contact, error)

// Exchange tells every rank of every other, within the job's timeout.
func (j *Job) Exchange(listen Listen) (world *World, err error) {
	j.Log.Debug("bootstrap", "launcher", j.Launcher, "size", j.Size)
	if j.Size == 1 {
		contact, err := j.Contact()
		return &World{Directory: Directory{contact}}, err
	}
	j.waitFor(func() string { return "the launcher (" + j.Launcher + "), which waits for every rank to call Init" })
	if j.supervised = j.tellAgent(false); !j.supervised {
		defer time.AfterFunc(Impatience, func() { j.Warn("is still waiting for " + j.Waiting()) }).Stop()
	}
	ctx, cancel := context.WithTimeout(context.Background(), j.patience())
	defer cancel()
	if j.Rank == 0 {
		world, err = j.gather(ctx, listen)
	} else {
		world, err = j.join(ctx, listen)
	}
	if err == nil && j.supervised {
		j.tellAgent(true)
	}
	return world, err
}

// patience is how long to wait for another rank to reach Init.
func (j *Job) patience() time.Duration {
	if j.supervised && !j.TimeoutStated {
		return forever
	}
	return j.Timeout
}

func (j *Job) waitFor(what func() string) { j.waiting.Store(&what) }

// Waiting says what the exchange waits for. Any goroutine may ask.
func (j *Job) Waiting() string {
	if what := j.waiting.Load(); what != nil {
		return (*what)()
	}
	return "nothing"
}

type joinRequest struct {
	Size    int
	Contact Contact
}

type joinReply struct {
	Failure string
	Dead    int // with Failure: the rank that died, or 0
	Key     handshake.Key
}

func (r joinReply) err() error {
	switch {
	case r.Failure == "":
		return nil
	case r.Dead > 0:
		return &wire.PeerError{Rank: r.Dead, Err: errors.New(r.Failure)}
	}
	return errors.New(r.Failure)
}

// loopback returns the address to listen on if the root is this host's own, by its very name.
// A name that merely resolves to loopback here, as Debian's 127.0.1.1 does, is another matter.
func (r Root) loopback() netip.Addr {
	if r.Local || len(r.Hosts) == 1 && strings.EqualFold(strings.TrimSuffix(r.Hosts[0], "."), "localhost") {
		return netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	if len(r.Hosts) == 1 {
		if addr, err := netip.ParseAddr(r.Hosts[0]); err == nil && addr.IsLoopback() {
			return addr
		}
	}
	return netip.Addr{}
}

func (j *Job) rootURIs(hosts []string, ports []int) (uris []string) {
	if j.Root.Local {
		return []string{sock.LocalURI("mpiwire-" + digest(j.ID, j.Secret))}
	}
	for _, host := range hosts {
		for _, port := range ports {
			uris = append(uris, sock.URI(host, port))
		}
	}
	return uris
}

// maxShared is the longest value that every launcher carries whole.
const maxShared = 800

// shareRoot passes rank 0's host and URIs, and a fresh secret, through the launcher's channel.
// It leaves out loopback addresses that would lead another host to itself.
func (j *Job) shareRoot(host string, uris []string) ([]string, error) {
	value := strings.Join(append([]string{rand.Text(), host}, uris...), ",")
	for len(value) > maxShared {
		value = value[:strings.LastIndexByte(value, ',')]
	}
	value, err := j.channel.share(value)
	if err != nil {
		return nil, err
	}
	fields := strings.Split(value, ",")
	if len(fields) < 3 {
		return nil, fmt.Errorf("the launcher (%s) lost rank 0's address", j.Launcher)
	}
	j.Secret += fields[0]
	uris = fields[2:]
	local := slices.DeleteFunc(slices.Clone(uris), func(uri string) bool { return !sock.AddressOf(uri).IsLoopback() })
	if fields[1] == host && len(local) > 0 {
		return local, nil
	}
	return slices.DeleteFunc(uris, func(uri string) bool { return slices.Contains(local, uri) }), nil
}

// FormatRanks writes ascending ranks as 1-3, 7.
func FormatRanks(ranks []int) string {
	var parts []string
	for i := 0; i < len(ranks); i++ {
		first := ranks[i]
		for i+1 < len(ranks) && ranks[i+1] == ranks[i]+1 {
			i++
		}
		if ranks[i] == first {
			parts = append(parts, fmt.Sprint(first))
		} else {
			parts = append(parts, fmt.Sprintf("%d-%d", first, ranks[i]))
		}
	}
	if len(ranks) == 1 {
		return "rank " + parts[0]
	}
	return "ranks " + strings.Join(parts, ", ")
}
