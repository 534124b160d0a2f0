package device

import "slices"

// Transport is the way to a rank.
type Transport uint8

// The transports.
const (
	Self Transport = iota + 1
	SHM
	TCP
)

func (t Transport) String() string {
	if t > TCP {
		t = 0
	}
	return [...]string{"none", "self", "shm", "tcp"}[t]
}

// Transport returns the way to a rank, which is known before the first message.
// For a number that is no rank, it is 0.
func (c *Comm) Transport(rank int) Transport {
	switch {
	case rank < 0 || rank >= c.Size():
		return 0
	case rank == c.Rank():
		return Self
	case c.node.Directory.Shares(c.node.Job.Rank, c.ep.JobRank(rank)):
		return SHM
	}
	return TCP
}

// Launcher names what started the job: mpich (the MPICH_* variables, as from mpiwire run),
// pmi, pmix, pals, slurm, torch, kubernetes or none.
func (c *Comm) Launcher() string { return c.node.Job.Launcher }

// PeerStats describes one rank as the caller sees it.
type PeerStats struct {
	Rank      int
	Host      string
	URIs      []string // where it listens
	Transport Transport
	// Route is the link's other end, and the rank that relays, if one does. It is empty until
	// there is a link.
	Route string
	Cards int // the TCP connections that the link has

	// The counts cover every communicator, and the messages that collectives are made of.
	MessagesSent, BytesSent         uint64
	MessagesReceived, BytesReceived uint64
}

// Stats returns an entry for each rank, the caller included.
func (c *Comm) Stats() []PeerStats {
	stats := make([]PeerStats, c.Size())
	for rank := range stats {
		member := c.ep.JobRank(rank)
		contact, route, traffic := c.node.Directory[member], c.node.Mesh.Route(member), c.ep.Traffic(rank)
		stats[rank] = PeerStats{
			Rank: rank, Host: contact.Hostname, URIs: slices.Clone(contact.URIs), Transport: c.Transport(rank),
			Route: route.String(), Cards: route.Interfaces,
			MessagesSent: traffic.MessagesSent, BytesSent: traffic.BytesSent,
			MessagesReceived: traffic.MessagesReceived, BytesReceived: traffic.BytesReceived,
		}
	}
	return stats
}
