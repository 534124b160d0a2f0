package launch

import (
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"sync"
	"syscall"

	"github.com/mpiwire/mpiwire/bootstrap"
)

// progressSocket is where an agent hears how far its ranks are with Init.
type progressSocket struct {
	raw    syscall.RawConn
	proof  [16]byte
	report func(event)
	mu     sync.Mutex // keeps the reports in order
}

func listenForProgress(jobID string, report func(event)) (*progressSocket, error) {
	address, proof := bootstrap.ProgressSocket(jobID, os.Getpid())
	conn, err := net.ListenUnixgram(address.Net, address)
	if err != nil {
		return nil, fmt.Errorf("listening for the ranks: %w", err)
	}
	s := &progressSocket{proof: proof, report: report}
	if s.raw, err = conn.SyscallConn(); err != nil {
		return nil, err
	}
	go func() { _ = s.raw.Read(func(uintptr) bool { s.drain(); return false }) }() // it lasts as long as the agent
	return s, nil
}

// drain reports all that has been sent so far.
func (s *progressSocket) drain() {
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = s.raw.Control(func(fd uintptr) { // the socket is never closed
		var datagram [64]byte
		for {
			n, err := syscall.Read(int(fd), datagram[:])
			if err != nil {
				return
			}
			var p bootstrap.Progress
			if _, err := binary.Decode(datagram[:n], binary.NativeEndian, &p); err == nil && p.Proof == s.proof {
				s.report(event{Kind: map[bool]eventKind{false: eventEntered, true: eventJoined}[p.Joined], Rank: int(p.Rank)})
			}
		}
	})
}
