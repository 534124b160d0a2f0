package sock

import (
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

func onDescriptor(raw syscall.RawConn, use func(fd int) error) (err error) {
	if closed := raw.Control(func(fd uintptr) { err = use(int(fd)) }); closed != nil {
		return closed
	}
	return err
}

func onConn(conn net.Conn, use func(fd int) error) error {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return fmt.Errorf("%T is not a socket", conn)
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	return onDescriptor(raw, use)
}

// Duplicate returns a descriptor for the socket that Go's poller will not know once conn is closed.
func Duplicate(conn net.Conn) (duplicate int, err error) {
	err = onConn(conn, func(fd int) (err error) {
		duplicate, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		return os.NewSyscallError("dup", err)
	})
	return duplicate, err
}

// NameLimit adds the limit, and how to raise it, to an error for want of descriptors.
func NameLimit(err error) error {
	var limit unix.Rlimit
	if (errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ETOOMANYREFS)) && unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) == nil {
		return fmt.Errorf("%w (the limit is %d: raise RLIMIT_NOFILE with ulimit -n)", err, limit.Cur)
	}
	return err
}

// KeepAlive has the kernel end a silent TCP connection within the given time of the other host's
// vanishing. The kernel of a rank that is only stopped or busy goes on answering.
func KeepAlive(conn net.Conn, within time.Duration) {
	if tcp, ok := conn.(*net.TCPConn); ok {
		interval := max(within/10, time.Second).Truncate(time.Second)
		probes := max(int(within*8/10/interval)-2, 1)
		// Like the two below, this fails only on a connection that has ended, which its reader sees.
		_ = tcp.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: 2 * interval, Interval: interval, Count: probes})
	}
}

// LimitSilence ends a TCP connection whose data goes unacknowledged. It is only for connections
// that carry too little to fill the buffers of a stopped rank. 0 lifts the limit.
func LimitSilence(conn net.Conn, within time.Duration) {
	setOption(conn, unix.TCP_USER_TIMEOUT, int(within.Milliseconds()*7/10))
}

// LimitBacklog makes a TCP socket refuse more while it holds that many bytes unsent.
func LimitBacklog(conn net.Conn, bytes int) { setOption(conn, unix.TCP_NOTSENT_LOWAT, bytes) }

// SkipPacing is for a connection within one host, where no packet is lost or queued. BBR, which many
// hosts use, would still pace it by timer. Any user may choose Reno.
func SkipPacing(conn net.Conn) {
	_ = onConn(conn, func(fd int) error { return unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno") })
}

func setOption(conn net.Conn, option, value int) { _ = onConn(conn, tcpOption(option, value)) }

func tcpOption(option, value int) func(fd int) error {
	return func(fd int) error { return unix.SetsockoptInt(fd, unix.IPPROTO_TCP, option, value) }
}

// CheckUser fails if conn is a Unix socket whose other end is another user's.
func CheckUser(conn net.Conn) error {
	if _, ok := conn.(*net.UnixConn); !ok {
		return nil
	}
	return onConn(conn, func(fd int) error {
		peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
		if err == nil && int(peer.Uid) != os.Geteuid() {
			return fmt.Errorf("the other end belongs to user %d, not %d", peer.Uid, os.Geteuid())
		}
		return err
	})
}

// Vanished reports whether a read failed because the other host stopped answering.
func Vanished(err error) bool {
	return errors.Is(err, unix.ETIMEDOUT) || errors.Is(err, unix.EHOSTUNREACH) || errors.Is(err, unix.ENETUNREACH)
}
