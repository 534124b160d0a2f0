package sock

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
)

// Card is a network interface, with all its addresses or those that were asked for.
type Card struct {
	Name      string
	Addresses []netip.Prefix
}

func (c Card) String() string { return fmt.Sprintf("%s %v", c.Name, c.Addresses) }

// Has reports whether the address is one of the card's.
func (c Card) Has(addr netip.Addr) bool {
	addr = addr.WithZone("").Unmap()
	return slices.ContainsFunc(c.Addresses, func(p netip.Prefix) bool { return p.Addr() == addr })
}

// Reaches reports whether the address lies in one of the card's subnets.
func (c Card) Reaches(addr netip.Addr) bool {
	return slices.ContainsFunc(c.Addresses, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// Cards returns the interfaces that are up and have an address.
func Cards() ([]Card, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, fmt.Errorf("listing the network cards: %w", err)
	}
	var cards []Card
	for _, iface := range interfaces {
		addrs, err := iface.Addrs()
		if err != nil || iface.Flags&net.FlagUp == 0 {
			continue // it has gone, or is down
		}
		card := Card{Name: iface.Name}
		for _, addr := range addrs {
			if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
				card.Addresses = append(card.Addresses, prefix)
			}
		}
		if len(card.Addresses) > 0 {
			cards = append(cards, card)
		}
	}
	return cards, nil
}

// Choose finds the card that name means: an interface, an address, a CIDR or a host name.
func Choose(ctx context.Context, cards []Card, name string) (Card, error) {
	for _, same := range []func(a, b string) bool{func(a, b string) bool { return a == b }, strings.EqualFold} {
		if i := slices.IndexFunc(cards, func(c Card) bool { return same(c.Name, name) }); i >= 0 {
			return cards[i], nil
		}
	}
	var wanted []netip.Prefix
	if prefix, err := netip.ParsePrefix(name); err == nil {
		wanted = append(wanted, prefix)
	} else {
		addrs, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", strings.Trim(name, "[]")) // no answer: no card
		for _, addr := range addrs {
			addr = addr.Unmap().WithZone("")
			wanted = append(wanted, netip.PrefixFrom(addr, addr.BitLen()))
		}
	}
	for _, card := range cards {
		if chosen := card.within(wanted); len(chosen.Addresses) > 0 {
			return chosen, nil
		}
	}
	return Card{}, fmt.Errorf("%q names no network card of this host, which has %v", name, cards)
}

func (c Card) within(wanted []netip.Prefix) Card {
	chosen := Card{Name: c.Name}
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
