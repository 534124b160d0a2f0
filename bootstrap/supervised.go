package bootstrap

import (
	"encoding/binary"
	"net"
	"strconv"

	"golang.org/x/sys/unix"
)

// Under mpiwire run, a rank tells its host's agent when it enters Init and when it has joined.
// The launcher then knows which ranks the others wait for, and whether they are alive. So it
// keeps the time, and speaks for them all.

// launcherVariable holds the agent's process id.
const launcherVariable = "MPIWIRE_LAUNCHER_PID"

// Progress is one datagram from a rank to its agent.
type Progress struct {
	Proof  [16]byte // that the sender knows the job's id, as any user can write to the socket
	Rank   int32
	Joined bool // or else it has entered Init
}

// ProgressSocket names an agent's socket, and gives the proof that it takes.
func ProgressSocket(jobID string, agent int) (*net.UnixAddr, [16]byte) {
	return &net.UnixAddr{Net: "unixgram", Name: "@mpiwire-agent-" + digest(jobID, strconv.Itoa(agent))}, [16]byte([]byte(digest(jobID, "proof")))
}

// tellAgent reports whether there is an agent that has heard. One in another network namespace cannot.
func (j *Job) tellAgent(joined bool) bool {
	if j.LauncherPID == 0 {
		return false
	}
	address, proof := ProgressSocket(j.ID, j.LauncherPID)
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Close(fd) }()
	datagram, _ := binary.Append(nil, binary.NativeEndian, Progress{proof, int32(j.Rank), joined}) // its size is fixed
	return unix.Sendto(fd, datagram, 0, &unix.SockaddrUnix{Name: address.Name}) == nil
}
