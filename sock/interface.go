package sock

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
)

// Interface is a network interface, with all its addresses or those that were asked for.
type Interface struct {
	Name      string
	Addresses []netip.Prefix
}

func (c Interface) String() string { return fmt.Sprintf("%s %v", c.Name, c.Addresses) }

// Has reports whether the address is one of the interface's.
func (c Interface) Has(addr netip.Addr) bool {
	addr = addr.WithZone("").Unmap()
	return slices.ContainsFunc(c.Addresses, func(p netip.Prefix) bool { return p.Addr() == addr })
}

// Reaches reports whether the address lies in one of the interface's subnets.
func (c Interface) Reaches(addr netip.Addr) bool {
	return slices.ContainsFunc(c.Addresses, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// Interfaces returns the interfaces that are up and have an address.
func Interfaces() ([]Interface, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, fmt.Errorf("listing the network interfaces: %w", err)
	}
	var ifaces []Interface
	for _, iface := range interfaces {
		addrs, err := iface.Addrs()
		if err != nil || iface.Flags&net.FlagUp == 0 {
			continue // it has gone, or is down
		}
		iface := Interface{Name: iface.Name}
		for _, addr := range addrs {
			if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
				iface.Addresses = append(iface.Addresses, prefix)
			}
		}
		if len(iface.Addresses) > 0 {
			ifaces = append(ifaces, iface)
		}
	}
	return ifaces, nil
}

// Choose finds the interface that name means: an interface, an address, a CIDR or a host name.
func Choose(ctx context.Context, ifaces []Interface, name string) (Interface, error) {
	for _, same := range []func(a, b string) bool{func(a, b string) bool { return a == b }, strings.EqualFold} {
		if i := slices.IndexFunc(ifaces, func(c Interface) bool { return same(c.Name, name) }); i >= 0 {
			return ifaces[i], nil
		}
	}
	var wanted []netip.Prefix
	if prefix, err := netip.ParsePrefix(name); err == nil {
		wanted = append(wanted, prefix)
	} else {
		addrs, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", strings.Trim(name, "[]")) // no answer: no interface
		for _, addr := range addrs {
			addr = addr.Unmap().WithZone("")
			wanted = append(wanted, netip.PrefixFrom(addr, addr.BitLen()))
		}
	}
	for _, iface := range ifaces {
		if chosen := iface.within(wanted); len(chosen.Addresses) > 0 {
			return chosen, nil
		}
	}
	return Interface{}, fmt.Errorf("%q names no network interface of this host, which has %v", name, ifaces)
}

func (c Interface) within(wanted []netip.Prefix) Interface {
	chosen := Interface{Name: c.Name}
	for _, own := range c.Addresses {
		for _, w := range wanted {
			if w.Contains(own.Addr()) {
				chosen.Addresses = append(chosen.Addresses, own)
				break
			}
			if w.IsSingleIP() && own.Addr().IsLoopback() && own.Contains(w.Addr()) {
				// Loopback answers on its whole subnet.
				chosen.Addresses = append(chosen.Addresses, netip.PrefixFrom(w.Addr(), own.Bits()))
			}
		}
	}
	return chosen
}
