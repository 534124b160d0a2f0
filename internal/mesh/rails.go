package mesh

import (
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/mpiwire/mpiwire/internal/handshake"
	"github.com/mpiwire/mpiwire/internal/proto"
	"github.com/mpiwire/mpiwire/sock"
)

// railBacklog is how much an interface may hold unsent and still be given another fragment.
// Keeping it small is what sends each fragment to the interface that is least backed up.
const railBacklog = 32 << 10

// addConnections opens the connections that go with a direct link between hosts: one on each
// further interface, and a silent one, since keepalive does not run on a connection with data queued.
func (m *Mesh) addConnections(link net.Conn, rank int) {
	mine, theirs := len(m.chosen), m.world.Directory[rank].Interfaces
	if max(mine, theirs) > 1 {
		sock.LimitBacklog(link, railBacklog)
	}
	if mine < theirs || mine == theirs && m.job.Rank > rank {
		return
	}
	local, remote := sock.IP(link.LocalAddr()), sock.IP(link.RemoteAddr())
	m.spawn(func() {
		uris := preferring(m.tcpURIs(rank), func(addr netip.Addr) bool { return addr == remote })
		hello := handshake.Hello{Purpose: handshake.Watch, To: int32(rank)}
		if conn, _, err := m.prove(m.lifetime(rank), m.tcpAttempts(uris, m.chosen), hello); err == nil {
			defer closeWith(m.lifetime(rank), conn)()
			m.watch(conn, rank)
		}
	})
	if mine > 1 {
		m.spawn(func() { m.dialRails(rank, local, remote) })
	}
}

// watch waits on a silent connection. An orderly end is left to the link, which has data to deliver.
func (m *Mesh) watch(conn net.Conn, rank int) {
	if _, err := conn.Read(make([]byte, 1)); sock.Vanished(err) {
		m.engine.Drain(rank, proto.Vanished, fmt.Errorf("its host has stopped answering (MPIWIRE_LIVENESS): %w", err))
	}
}

func (m *Mesh) dialRails(rank int, local, remote netip.Addr) {
	uris := m.tcpURIs(rank)
	for _, iface := range m.chosen {
		if iface.Has(local) {
			continue
		}
		if m.world.Directory[rank].Interfaces > 1 {
			uris = slices.DeleteFunc(uris, func(uri string) bool { return sock.AddressOf(uri) == remote })
		}
		hello := handshake.Hello{Purpose: handshake.Rail, To: int32(rank)}
		conn, _, err := m.prove(m.lifetime(rank), m.tcpAttempts(uris, []sock.Interface{iface}), hello)
		if err != nil {
			if m.lifetime(rank).Err() == nil {
				m.job.Log.Debug("interface left out", "peer", rank, "interface", iface.Name, "cause", err)
			}
			continue
		}
		remote = sock.IP(conn.RemoteAddr())
		m.attachRail(conn, rank)
		_ = conn.Close()
	}
}

func (m *Mesh) attachRail(conn net.Conn, rank int) {
	m.awaitSettled(rank) // or the end of this one would pass for the end of them all
	sock.LimitBacklog(conn, railBacklog)
	link, err := m.open(conn, nil, false)
	if err != nil {
		m.engine.Drain(rank, proto.MayBeAlive, m.cannotLink(err))
		return
	}
	m.mu.Lock()
	m.peer(rank).route.Interfaces++
	m.mu.Unlock()
	m.job.Log.Debug("interface added", "peer", rank, "address", conn.RemoteAddr())
	m.engine.Attach(rank, link, proto.Rail)
}
