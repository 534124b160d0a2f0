package sock

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// headStart is how long an address has to itself before the next is tried beside it.
	headStart = 100 * time.Millisecond
	// connectLimit leaves room for three lost SYNs. The kernel keeps that time: a timer of ours would
	// also run out on a connection that succeeded while this process was stopped or starved.
	connectLimit = 8 * time.Second
)

// Attempt is one way to reach a rank.
type Attempt struct {
	Name string
	Dial func(ctx context.Context) (net.Conn, error)
}

// Attempts returns the ways to dial a URI, from one interface or, if from is nil, as the kernel routes.
// A link-local address means nothing without an interface, so it is tried on each of all.
func Attempts(uri string, from *Interface, all []Interface) []Attempt {
	network, address := split(uri)
	target, _ := netip.ParseAddrPort(address)
	needsZone := target.Addr().Is6() && target.Addr().IsLinkLocalUnicast() && target.Addr().Zone() == ""
	if from == nil && !needsZone {
		return []Attempt{{uri, dialer(network, address, "", netip.Addr{})}}
	}
	if from != nil {
		all = []Interface{*from}
	}
	var attempts []Attempt
	for _, iface := range all {
		source, ok := iface.sourceFor(target.Addr())
		if !ok {
			continue
		}
		if needsZone {
			source = source.WithZone(iface.Name)
			address = netip.AddrPortFrom(target.Addr().WithZone(iface.Name), target.Port()).String()
		}
		attempts = append(attempts, Attempt{uri + " from " + iface.Name, dialer(network, address, iface.Name, source)})
	}
	if attempts == nil {
		return []Attempt{{uri, func(context.Context) (net.Conn, error) {
			return nil, errors.New("no interface in use here has an address of that kind")
		}}}
	}
	return attempts
}

// sourceFor picks the interface's address that suits the target, in its subnet if possible.
func (c Interface) sourceFor(target netip.Addr) (source netip.Addr, ok bool) {
	for _, own := range c.Addresses {
		if own.Contains(target) {
			return own.Addr(), true
		}
		if !ok && own.Addr().Is4() == target.Is4() && own.Addr().IsLinkLocalUnicast() == target.IsLinkLocalUnicast() {
			source, ok = own.Addr(), true
		}
	}
	return source, ok
}

func dialer(network, address, device string, source netip.Addr) func(context.Context) (net.Conn, error) {
	d := net.Dialer{KeepAlive: -1, FallbackDelay: headStart}
	if network != "unix" {
		d.Control = func(_, _ string, raw syscall.RawConn) error {
			if err := onDescriptor(raw, tcpOption(unix.TCP_USER_TIMEOUT, int(connectLimit.Milliseconds()))); err != nil {
				return err
			}
			return bindTo(raw, device)
		}
	}
	if source.IsValid() {
		d.LocalAddr = net.TCPAddrFromAddrPort(netip.AddrPortFrom(source, 0))
	}
	return func(ctx context.Context) (net.Conn, error) {
		conn, err := d.DialContext(ctx, network, address)
		var op *net.OpError
		if errors.As(err, &op) {
			return nil, NameLimit(op.Err) // the attempt's name has the address
		}
		if err == nil && d.Control != nil {
			LimitSilence(conn, 0) // or a stopped peer would end it
		}
		return conn, err
	}
}

// RaceError holds each attempt's failure.
type RaceError []error

func (e RaceError) Error() string {
	if len(e) == 0 {
		return "it has no address that could be reached from here"
	}
	reasons := make([]string, len(e))
	for i, err := range e {
		reasons[i] = err.Error()
	}
	return strings.Join(reasons, "; ")
}

func (e RaceError) Unwrap() []error { return e }

// Race returns the first connection that passes prove, and the index of its attempt. Attempts start
// in order, each when the one before has failed or had its head start. The error is a RaceError.
func Race(ctx context.Context, attempts []Attempt, prove func(attempt int, conn net.Conn) error) (net.Conn, int, error) {
	type result struct {
		index int
		conn  net.Conn
		err   error
	}
	ctx, cancel := context.WithCancel(ctx)
	results := make(chan result)
	started, running := 0, 0
	defer func() {
		cancel()
		for ; running > 0; running-- {
			if loser := <-results; loser.err == nil {
				_ = loser.conn.Close()
			}
		}
	}()
	failures := make(RaceError, len(attempts))
	for started < len(attempts) || running > 0 {
		var next <-chan time.Time
		if started < len(attempts) {
			go func(i int) {
				conn, err := try(ctx, attempts[i], func(conn net.Conn) error { return prove(i, conn) })
				results <- result{i, conn, err}
			}(started)
			started, running, next = started+1, running+1, time.After(headStart)
		}
		select {
		case <-next:
		case r := <-results:
			if running--; r.err == nil {
				return r.conn, r.index, nil
			}
			failures[r.index] = fmt.Errorf("%s: %w", attempts[r.index].Name, r.err)
		}
	}
	return nil, 0, failures
}

func try(ctx context.Context, attempt Attempt, prove func(net.Conn) error) (net.Conn, error) {
	conn, err := attempt.Dial(ctx)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	if err = CheckUser(conn); err == nil {
		err = prove(conn)
	}
	if !stop() {
		return nil, fmt.Errorf("connected, but had no answer: %w", ctx.Err())
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}
