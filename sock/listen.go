package sock

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// PortRange is inclusive. The zero value leaves the choice to the kernel.
type PortRange struct{ Low, High int }

// Ports lists the range from a random start, so that the ranks of a host seldom collide.
func (r PortRange) Ports() []int {
	ports := make([]int, r.High-r.Low+1)
	start := rand.IntN(len(ports))
	for i := range ports {
		ports[i] = r.Low + (start+i)%len(ports)
	}
	return ports
}

// Listen listens on the first free one of the ports. An empty host means every address of both
// families. If device is not empty, connections must come and go by that interface.
func Listen(host, device string, ports []int) (net.Listener, error) {
	config := net.ListenConfig{KeepAlive: -1, Control: func(_, _ string, raw syscall.RawConn) error { return bindTo(raw, device) }}
	config.SetMultipathTCP(false) // it would pick interfaces of its own
	var err error
	for _, port := range ports {
		var listener net.Listener
		listener, err = config.Listen(context.Background(), "tcp", net.JoinHostPort(host, strconv.Itoa(port)))
		if !errors.Is(err, unix.EADDRINUSE) {
			return listener, NameLimit(err)
		}
	}
	if len(ports) > 1 {
		err = fmt.Errorf("all %d ports to choose from are taken: %w", len(ports), err)
	}
	return nil, err
}

// ListenLocal listens on a LocalURI.
func ListenLocal(uri string) (net.Listener, error) {
	listener, err := net.Listen(split(uri))
	return listener, NameLimit(err)
}

// Binding an address does not choose the interface that packets leave by. This does.
// Before Linux 5.7 it needs CAP_NET_RAW, and without that the address must do.
func bindTo(raw syscall.RawConn, device string) error {
	if device == "" {
		return nil
	}
	return onDescriptor(raw, func(fd int) error {
		if err := unix.BindToDevice(fd, device); err != nil && !errors.Is(err, unix.EPERM) {
			return fmt.Errorf("binding to interface %s: %w", device, err)
		}
		return nil
	})
}
