package launch

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/mpiwire/mpiwire/sock"
)

// rootPort keeps a port for rank 0, so that all ranks can be told it when they start. Its socket is
// bound and never listens: callers are refused until rank 0 listens, in each program that it runs.
type rootPort struct{ fd, number int }

func reserveRootPort(within sock.PortRange) (*rootPort, error) {
	const kind = unix.SOCK_STREAM | unix.SOCK_CLOEXEC
	address := func(port int) unix.Sockaddr { return &unix.SockaddrInet6{Port: port} }
	fd, err := unix.Socket(unix.AF_INET6, kind, 0)
	if err == nil {
		err = unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, 0)
	} else {
		address = func(port int) unix.Sockaddr { return &unix.SockaddrInet4{Port: port} }
		fd, err = unix.Socket(unix.AF_INET, kind, 0)
	}
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	for _, port := range within.Ports() {
		if err = unix.Bind(fd, address(port)); !errors.Is(err, unix.EADDRINUSE) {
			break
		}
	}
	if err != nil {
		return nil, os.NewSyscallError("bind", err)
	}
	p := &rootPort{fd: fd}
	bound, err := unix.Getsockname(fd)
	switch bound := bound.(type) {
	case *unix.SockaddrInet4:
		p.number = bound.Port
	case *unix.SockaddrInet6:
		p.number = bound.Port
	}
	// The kernel gives a bound port to nobody who asks for any. But within MPIWIRE_PORTS,
	// other jobs ask by number, so there the port is kept from them until rank 0 is in Init.
	if within.Low == 0 {
		p.share()
	}
	return p, err
}

// share lets another socket listen on the port.
func (p *rootPort) share() { _ = unix.SetsockoptInt(p.fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1) } // cannot fail
