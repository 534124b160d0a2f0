package sock

import (
	"net"
	"net/netip"
	"strconv"
	"strings"
)

// URI returns tcp://host:port, or tcp6://[host]:port for an IPv6 address.
func URI(host string, port int) string {
	scheme := "tcp://"
	if strings.Contains(host, ":") {
		scheme = "tcp6://"
	}
	return scheme + net.JoinHostPort(host, strconv.Itoa(port))
}

// LocalURI names a Unix socket in the abstract namespace: the way to a rank's shared memory.
func LocalURI(name string) string { return localScheme + name }

const localScheme = "shm://"

// IsLocal reports whether LocalURI made the URI.
func IsLocal(uri string) bool { return strings.HasPrefix(uri, localScheme) }

// split returns the arguments for net.Dial or net.Listen.
func split(uri string) (network, address string) {
	_, address, _ = strings.Cut(uri, "://")
	if IsLocal(uri) {
		return "unix", "@" + address
	}
	return "tcp", address
}

// AddressOf returns the IP address in a URI. It is not valid if the URI has a name instead.
func AddressOf(uri string) netip.Addr {
	_, address := split(uri)
	parsed, _ := netip.ParseAddrPort(address)
	return parsed.Addr()
}

// IP returns the address of one end of a connection. It is not valid for a Unix socket.
func IP(end net.Addr) netip.Addr {
	if tcp, ok := end.(*net.TCPAddr); ok {
		return tcp.AddrPort().Addr().Unmap().WithZone("")
	}
	return netip.Addr{}
}

// Port returns the port of a TCP listener.
func Port(listener net.Listener) int {
	tcp, _ := listener.Addr().(*net.TCPAddr)
	return tcp.Port
}

// URIs lists the interfaces' addresses with a port, the most widely usable first.
func URIs(ifaces []Interface, port int) []string {
	var ordinary, linkLocal, loopback []string
	for _, iface := range ifaces {
		for _, prefix := range iface.Addresses {
			list := &ordinary
			if prefix.Addr().IsLoopback() {
				list = &loopback
			} else if prefix.Addr().IsLinkLocalUnicast() {
				list = &linkLocal
			}
			*list = append(*list, URI(prefix.Addr().String(), port))
		}
	}
	return append(append(ordinary, linkLocal...), loopback...)
}
