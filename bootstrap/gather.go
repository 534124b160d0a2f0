package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"github.com/mpiwire/mpiwire/internal/codec"
	"github.com/mpiwire/mpiwire/internal/handshake"
	"github.com/mpiwire/mpiwire/sock"
	"golang.org/x/sys/unix"
)

// gathering is rank 0's side of the exchange.
type gathering struct {
	job      *Job
	complete chan struct{} // closed when all have joined, or failure is set

	mu        sync.Mutex
	directory Directory
	members   []*member // every rank that has proven itself, also one that is refused
	byRank    map[int]net.Conn
	failure   joinReply
	over      bool
	refusal   error // the last, for the time-out to name
}

type member struct {
	conn    net.Conn
	session handshake.Key
}

func (j *Job) gather(ctx context.Context, listen Listen) (*World, error) {
	listener, uris, err := j.listenAsRoot()
	if err != nil {
		return nil, err
	}
	contact, err := listen(Reach{Loopback: j.Root.loopback()})
	if err == nil {
		err = j.announce(listener, contact.Host, uris)
	}
	if err != nil {
		_ = listener.Close()
		return nil, err
	}
	j.Log.Debug("listening for the other ranks", "uris", uris)
	g := &gathering{
		job: j, complete: make(chan struct{}), directory: make(Directory, j.Size), byRank: map[int]net.Conn{},
	}
	g.directory[0] = contact
	server := &handshake.Server{Key: handshake.DeriveKey(j.ID, j.Secret), Size: j.Size, Proven: g.admit, Refused: g.refused}
	server.Serve(listener)
	j.waitFor(func() string {
		g.mu.Lock()
		defer g.mu.Unlock()
		return g.missing()
	})
	g.wait(ctx)
	server.Close()
	return g.reply()
}

func (j *Job) listenAsRoot() (net.Listener, []string, error) {
	if j.Root.Local {
		uris := j.rootURIs(nil, nil)
		listener, err := sock.ListenLocal(uris[0])
		return listener, uris, err
	}
	host, ports := "", j.Root.Ports
	if addr := j.Root.loopback(); addr.IsValid() {
		host = addr.String()
	}
	if len(ports) == 0 {
		ports = j.Ports.Ports()
	}
	listener, err := sock.Listen(host, "", ports)
	// The agent may hold the port for us, and lets go when it has read that we are here.
	for deadline := time.Now().Add(Impatience); j.supervised && errors.Is(err, unix.EADDRINUSE) && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
		listener, err = sock.Listen(host, "", ports)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("cannot listen as the root; does another job, or another rank 0, have the port? %w", err)
	}
	uris := j.rootURIs(j.Root.Hosts, []int{sock.Port(listener)})
	if len(uris) == 0 {
		ifaces, err := sock.Interfaces()
		if err != nil {
			_ = listener.Close()
			return nil, nil, err
		}
		uris = sock.URIs(ifaces, sock.Port(listener))
	}
	return listener, uris, nil
}

// announce tells whoever needs to know where rank 0 listens.
func (j *Job) announce(listener net.Listener, host string, uris []string) error {
	if j.channel != nil {
		if _, err := j.shareRoot(host, uris); err != nil {
			return err
		}
	}
	if j.Root.PortFile != "" && !j.Root.Local {
		if err := os.WriteFile(j.Root.PortFile, fmt.Appendln(nil, sock.Port(listener)), 0o600); err != nil {
			return fmt.Errorf("MPICH_EXTRA: %w", err)
		}
	}
	return nil
}

func (g *gathering) refused(err error) {
	g.job.Log.Debug("dropped a connection to the root", "cause", err)
	g.mu.Lock()
	defer g.mu.Unlock()
	if errors.Is(err, handshake.ErrKey) || errors.Is(err, handshake.ErrVersion) {
		g.refusal = err
	} else if limit := sock.NameLimit(err); limit != err { //nolint:errorlint // asks whether it was wrapped
		g.end(joinReply{Failure: "rank 0 cannot accept every rank: " + limit.Error()})
	}
}

// admit reads a rank's request, and then watches for its death until the gathering ends.
func (g *gathering) admit(conn net.Conn, hello handshake.Hello, session handshake.Key) {
	g.mu.Lock()
	if g.over || hello.Purpose != handshake.Join || sock.CheckUser(conn) != nil {
		g.mu.Unlock()
		_ = conn.Close()
		return
	}
	g.members = append(g.members, &member{conn, session})
	g.mu.Unlock()

	sock.KeepAlive(conn, g.job.Liveness)
	rank := int(hello.From)
	request, err := codec.Read[joinRequest](conn)
	if err != nil {
		return // it dialed several of our addresses, and chose another
	}
	g.register(rank, request, conn)
	_, _ = conn.Read(make([]byte, 1)) // it sends nothing before our reply
	g.mu.Lock()
	defer g.mu.Unlock()
	g.end(joinReply{Failure: "died during Init", Dead: rank})
}

func (g *gathering) register(rank int, request joinRequest, conn net.Conn) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch size := g.job.Size; {
	case request.Size != size || rank <= 0 || rank >= size:
		g.end(joinReply{Failure: fmt.Sprintf("rank %d says that the job has %d ranks, and rank 0 says %d (MPICH_NPROC)",
			rank, request.Size, size)})
	case g.byRank[rank] != nil:
		g.end(joinReply{Failure: fmt.Sprintf("rank %d is claimed twice, on %s and on %s (MPICH_IPROC)",
			rank, g.directory[rank].Hostname, request.Contact.Hostname)})
	default:
		g.job.Log.Debug("rank joined", "peer", rank, "from", conn.RemoteAddr())
		g.byRank[rank], g.directory[rank] = conn, request.Contact
		if len(g.byRank) == size-1 {
			g.end(joinReply{})
		}
	}
}

// end settles the outcome, unless it is settled, and releases the readers in admit.
func (g *gathering) end(outcome joinReply) {
	if g.over {
		return
	}
	g.over, g.failure = true, outcome
	for _, m := range g.members {
		_ = m.conn.SetReadDeadline(time.Unix(1, 0))
	}
	close(g.complete)
}

func (g *gathering) wait(ctx context.Context) {
	select {
	case <-g.complete:
	case <-ctx.Done():
		g.mu.Lock()
		defer g.mu.Unlock()
		g.end(joinReply{Failure: fmt.Sprintf("rank 0 gave up after %v (MPIWIRE_TIMEOUT) on %s", g.job.Timeout, g.missing())})
	}
}

func (g *gathering) missing() string {
	var ranks []int
	for rank := 1; rank < g.job.Size; rank++ {
		if g.byRank[rank] == nil {
			ranks = append(ranks, rank)
		}
	}
	if g.refusal != nil {
		return fmt.Sprintf("%s; it has turned a caller away: %v", FormatRanks(ranks), g.refusal)
	}
	return FormatRanks(ranks)
}

// reply sends the outcome. A rank that cannot be written to counts as dead, which control will see.
func (g *gathering) reply() (*World, error) {
	failure, key := g.failure.err(), handshake.NewKey()
	var directory []byte
	if failure == nil {
		directory, failure = codec.Record(g.directory)
	}
	wanted := map[net.Conn]bool{}
	for _, conn := range g.byRank {
		wanted[conn] = failure == nil
	}
	deadline := time.Now().Add(g.job.Timeout)
	for _, m := range g.members {
		_ = m.conn.SetDeadline(deadline)
		reply := g.failure
		reply.Key = m.session.Mask(key)
		if message, err := codec.Record(reply); err == nil && (wanted[m.conn] || failure != nil) {
			if _, err := (&net.Buffers{message, directory}).WriteTo(m.conn); err != nil {
				_ = m.conn.Close() // so that neither end waits for the other
			}
		}
		if _ = m.conn.SetDeadline(time.Time{}); !wanted[m.conn] {
			_ = m.conn.Close()
		}
	}
	if failure != nil {
		return nil, failure
	}
	return &World{Directory: g.directory, Key: key, Control: g.byRank}, nil
}
