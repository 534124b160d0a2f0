package mesh

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mpiwire/mpiwire/internal/handshake"
	"github.com/mpiwire/mpiwire/internal/progress"
	"github.com/mpiwire/mpiwire/internal/proto"
	"github.com/mpiwire/mpiwire/sock"
)

// A pair may have several proven connections: both may dial, each to several addresses. A dialer
// picks one of its own and says so. The lower rank keeps the first that is picked, whoever
// dialed it, and says so with the segment if there is one. The higher rank acknowledges that.
// Each may write frames once it has the other's last word, so frames can arrive only at a rank
// that has the link or is in settle.
const (
	picked byte = iota + 1
	keep
	kept
	drop
	fail // the reason follows
)

// errRedial means that a connection ended before it was settled. That marks nobody dead.
var errRedial = errors.New("it hung up before the link was settled")

// Connect starts to make the link to a rank. The engine hears of the result.
func (m *Mesh) Connect(rank int) {
	m.spawn(func() {
		err := errRedial
		for try := 0; errors.Is(err, errRedial) && try < maxRedials; try++ {
			err = m.dialLink(rank)
		}
		if err == nil {
			return
		}
		refused := errors.Is(err, unix.ECONNREFUSED)
		if refused { // it has probably died, and the error should say so
			select {
			case <-m.lifetime(rank).Done():
			case <-time.After(progress.DrainGrace):
			}
		}
		if m.awaitSettled(rank); m.lifetime(rank).Err() != nil || m.Route(rank).Address != "" {
			return
		}
		verdict := proto.MayBeAlive
		if refused && m.sameHost(rank) { // between hosts, a firewall may have refused
			verdict = proto.Vanished
		}
		m.engine.Drain(rank, verdict, fmt.Errorf("rank %d cannot reach it on %s: %w", m.job.Rank, m.world.Directory[rank].Hostname, err))
	})
}

func (m *Mesh) dialLink(rank int) error {
	defer m.takeDialSlot()()
	conn, via, err := m.Dial(m.ctx, rank, handshake.Link)
	if err != nil {
		return err
	}
	return m.settle(conn, rank, via)
}

// Links are dialed a few at a time, since each takes several descriptors until it is settled.
// A dial gives up its slot after a while, so that peers that are stopped keep no others waiting.
const dialSlots, dialSlotTime = 16, time.Second

func (m *Mesh) takeDialSlot() (release func()) {
	m.dialing <- struct{}{}
	free := func() { <-m.dialing }
	timer := time.AfterFunc(dialSlotTime, free)
	return func() {
		if timer.Stop() {
			free()
		}
	}
}

// hear waits for the next word. It returns 0 if the connection ends.
func hear(conn net.Conn) byte {
	var word [1]byte
	_, _ = io.ReadFull(conn, word[:])
	return word[0]
}

// awaitSettled returns when the engine has any link that the rank may have written to.
func (m *Mesh) awaitSettled(rank int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for m.peer(rank).settling > 0 {
		m.settled.Wait()
	}
}

func (m *Mesh) countSettling(rank, change int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.peer(rank).settling += change
	m.settled.Broadcast()
}

// settle makes conn the pair's link, unless another is. It closes conn in any case.
func (m *Mesh) settle(conn net.Conn, rank, via int) (err error) {
	m.countSettling(rank, 1)
	defer m.countSettling(rank, -1)
	defer closeWith(m.ctx, conn)()
	defer context.AfterFunc(m.lifetime(rank), func() { _ = conn.SetDeadline(time.Now().Add(progress.DrainGrace)) })()
	if isLocal(conn) != m.shares(rank) {
		return errors.New("the two ranks disagree on whether they share memory")
	}
	var link progress.Link
	if m.job.Rank < rank {
		link, err = m.decide(conn, rank)
	} else {
		link, err = m.obey(conn)
	}
	if link == nil {
		return err
	}
	route, path := Route{Address: conn.RemoteAddr().String(), Via: via, Interfaces: 1}, proto.Direct
	if m.shares(rank) {
		route.Address, route.Interfaces = "shared memory", 0
	} else if via != Direct {
		path = proto.Relayed
	}
	m.mu.Lock()
	route.Interfaces += m.peer(rank).route.Interfaces // a rail may have got here first
	m.peer(rank).route = route
	m.mu.Unlock()
	m.job.Log.Debug("link made", "peer", rank, "route", route.String())
	if via == Direct && !m.sameHost(rank) {
		m.addConnections(conn, rank)
	} else if via == Direct && !m.shares(rank) {
		sock.SkipPacing(conn)
	}
	m.engine.Attach(rank, link, path)
	return nil
}

func (r Route) String() string {
	if r.Via != Direct {
		return fmt.Sprintf("through rank %d at %s", r.Via, r.Address)
	}
	return r.Address
}

// decide is the lower rank's part.
func (m *Mesh) decide(conn net.Conn, rank int) (progress.Link, error) {
	m.mu.Lock()
	p := m.peer(rank)
	taken := p.linked
	p.linked = true
	m.mu.Unlock()
	if taken {
		_ = say(conn, drop) // the close that follows says it too
		return nil, nil
	}
	link, err := m.propose(conn, rank)
	if err != nil && !hungUp(err) {
		return nil, m.refuseLink(conn, err)
	}
	if err == nil {
		answer := hear(conn)
		if answer == kept {
			return link, nil
		}
		if link.Close(); answer == fail {
			return nil, readReason(conn)
		}
	}
	m.mu.Lock()
	p.linked = false // we have written no frame, so another connection will do
	m.mu.Unlock()
	return nil, errRedial
}

// propose opens the lower rank's end of a link, and tells the higher rank to keep the connection.
func (m *Mesh) propose(conn net.Conn, rank int) (link progress.Link, err error) {
	var segment *os.File
	if m.shares(rank) {
		m.proposing.Lock()
		defer m.proposing.Unlock()
		if segment, err = m.links.NewSegment(); err != nil {
			return nil, err
		}
		defer func() { _ = segment.Close() }()
	}
	if link, err = m.open(conn, segment, true); err != nil {
		return nil, err
	}
	if segment == nil {
		err = say(conn, keep)
	} else {
		err = m.sendSegment(conn.(*net.UnixConn), segment)
	}
	if err != nil {
		link.Close()
		return nil, err
	}
	return link, nil
}

// sendSegment waits while this user has too many descriptors on their way between any processes.
// Linux counts those against RLIMIT_NOFILE.
func (m *Mesh) sendSegment(conn *net.UnixConn, segment *os.File) error {
	var waited time.Duration
	for pause := time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		_, _, err := conn.WriteMsgUnix([]byte{keep}, unix.UnixRights(int(segment.Fd())), nil)
		if waited += pause; !errors.Is(err, unix.ETOOMANYREFS) || waited > m.job.Timeout {
			return err
		}
		time.Sleep(pause)
	}
}

func say(conn net.Conn, word byte) error {
	_, err := conn.Write([]byte{word})
	return err
}

// obey is the higher rank's part.
func (m *Mesh) obey(conn net.Conn) (progress.Link, error) {
	verdict, segment := hearVerdict(conn)
	defer func() { _ = segment.Close() }()
	switch {
	case verdict == 0:
		return nil, m.cannotLink(errRedial)
	case verdict == drop:
		return nil, nil
	case verdict != keep:
		return nil, readReason(conn)
	case segment == nil && isLocal(conn): // out of descriptors, the kernel drops it silently
		return nil, m.refuseLink(conn, fmt.Errorf("receiving the segment: %w", unix.EMFILE))
	}
	link, err := m.open(conn, segment, false)
	if err != nil {
		return nil, m.refuseLink(conn, err)
	}
	if err := say(conn, kept); err != nil && !hungUp(err) { // if the peer has gone, the engine will find the link closed
		link.Close()
		return nil, m.cannotLink(err)
	}
	return link, nil
}

// refuseLink tells the peer why this rank cannot make the link, and returns that.
func (m *Mesh) refuseLink(conn net.Conn, err error) error {
	err = m.cannotLink(err)
	_, _ = conn.Write(append([]byte{fail}, err.Error()...)) // if this fails, the close that follows tells it
	return err
}

func readReason(conn net.Conn) error {
	reason, _ := io.ReadAll(io.LimitReader(conn, 1<<10))
	return errors.New(string(reason))
}

func (m *Mesh) cannotLink(err error) error {
	return fmt.Errorf("rank %d cannot make a link: %w", m.job.Rank, sock.NameLimit(err))
}

func isLocal(conn net.Conn) bool {
	_, local := conn.(*net.UnixConn)
	return local
}

// hearVerdict is hear, with the segment if one comes beside the word.
func hearVerdict(conn net.Conn) (verdict byte, segment *os.File) {
	local, ok := conn.(*net.UnixConn)
	if !ok {
		return hear(conn), nil
	}
	word, rights := make([]byte, 1), make([]byte, unix.CmsgSpace(4))
	_, rightsLen, _, _, err := local.ReadMsgUnix(word, rights)
	if err != nil {
		return 0, nil
	}
	if messages, _ := unix.ParseSocketControlMessage(rights[:rightsLen]); len(messages) == 1 {
		if fds, _ := unix.ParseUnixRights(&messages[0]); len(fds) == 1 {
			segment = os.NewFile(uintptr(fds[0]), "segment")
		}
	}
	return word[0], segment
}

// open makes a link on a copy of the connection's descriptor.
func (m *Mesh) open(conn net.Conn, segment *os.File, first bool) (progress.Link, error) {
	fd, err := sock.Duplicate(conn)
	if err != nil {
		return nil, err
	}
	return m.links.Open(fd, segment, first)
}
