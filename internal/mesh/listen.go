package mesh

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/mpiwire/mpiwire/bootstrap"
	"github.com/mpiwire/mpiwire/sock"
)

// ChooseInterfaces finds the interfaces that MPICH_COMNIC names.
func (m *Mesh) ChooseInterfaces() (err error) {
	if len(m.job.Interfaces) == 0 {
		return nil
	}
	if m.ifaces, err = sock.Interfaces(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(m.ctx, 10*time.Second)
	defer cancel()
	for _, name := range m.job.Interfaces {
		iface, err := sock.Choose(ctx, m.ifaces, name)
		if err != nil {
			return fmt.Errorf("MPICH_COMNIC: %w", err)
		}
		m.chosen = append(m.chosen, iface)
	}
	return nil
}

// Listen opens this rank's listeners, and returns its contact.
func (m *Mesh) Listen(reach bootstrap.Reach) (bootstrap.Contact, error) {
	contact, err := m.job.Contact()
	if err != nil {
		return contact, err
	}
	uris, err := m.listenTCP(reach)
	if err != nil {
		return contact, fmt.Errorf("listening for links: %w", err)
	}
	if !m.job.HasSecret() && m.job.Rank == 0 && (!reach.Loopback.IsValid() || slices.ContainsFunc(uris, isOutward)) {
		m.job.Warn("listens beyond loopback with no secret: anyone who knows MPICH_JOBID can join. Set MPIWIRE_SECRET on every rank")
	}
	if reach.Source.IsValid() && !reach.Source.IsLoopback() {
		uris = preferring(uris, func(addr netip.Addr) bool { return addr == reach.Source })
	}
	job := sha256.Sum256([]byte(m.job.ID))
	local := sock.LocalURI(fmt.Sprintf("mpiwire-%x-%.16s", job[:4], rand.Text()))
	listener, err := sock.ListenLocal(local)
	if err != nil {
		return contact, fmt.Errorf("listening for local links: %w", err)
	}
	m.listeners = append(m.listeners, listener)
	contact.URIs = append([]string{local}, uris...)
	m.job.Log.Debug("listening for links", "uris", contact.URIs)
	return contact, nil
}

func isOutward(uri string) bool { return !sock.AddressOf(uri).IsLoopback() }

func (m *Mesh) listenTCP(reach bootstrap.Reach) (uris []string, err error) {
	switch {
	case len(m.chosen) > 0:
		for _, iface := range m.chosen {
			host := ""
			if len(iface.Addresses) == 1 && !iface.Addresses[0].Addr().IsLinkLocalUnicast() {
				host = iface.Addresses[0].Addr().String()
			}
			port, err := m.listenOn(host, iface.Name)
			if err != nil {
				return nil, err
			}
			uris = append(uris, sock.URIs([]sock.Interface{iface}, port)...)
		}
		return uris, nil
	case reach.Loopback.IsValid():
		port, err := m.listenOn(reach.Loopback.String(), "")
		return []string{sock.URI(reach.Loopback.String(), port)}, err
	}
	if m.ifaces, err = sock.Interfaces(); err != nil {
		return nil, err
	}
	port, err := m.listenOn("", "")
	return sock.URIs(m.ifaces, port), err
}

func (m *Mesh) listenOn(host, device string) (port int, err error) {
	listener, err := sock.Listen(host, device, m.job.Ports.Ports())
	if err != nil {
		if m.job.Ports.Low > 0 {
			err = fmt.Errorf("within MPIWIRE_PORTS, %w", err)
		}
		return 0, err
	}
	m.listeners = append(m.listeners, listener)
	return sock.Port(listener), nil
}

// preferring moves the URIs whose address is wanted to the front, and otherwise keeps the order.
func preferring(uris []string, wanted func(netip.Addr) bool) []string {
	var front, back []string
	for _, uri := range uris {
		if wanted(sock.AddressOf(uri)) {
			front = append(front, uri)
		} else {
			back = append(back, uri)
		}
	}
	return append(front, back...)
}
