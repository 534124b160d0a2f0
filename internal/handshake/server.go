package handshake

import (
	"errors"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"
)

const (
	// patience bounds an unproven connection. A rank that was too slow, being stopped, dials again.
	patience = 10 * time.Second
	// spareUnproven is how many unproven connections may wait beyond one for each rank.
	spareUnproven = 64
)

// Server accepts connections, and hands on those that prove themselves. Strangers cannot stall
// it or use up its descriptors: when too many wait, the oldest is dropped.
type Server struct {
	Key        Key
	Rank, Size int
	// Proven takes over a connection. It runs in the connection's own goroutine.
	Proven func(conn net.Conn, hello Hello, session Key)
	// Refused hears why a connection was dropped, or could not be accepted.
	Refused func(err error)

	running   sync.WaitGroup
	mu        sync.Mutex
	listeners []net.Listener
	unproven  []net.Conn // oldest first
	closed    bool
}

// Serve accepts from a listener, which it takes over, until Close.
func (s *Server) Serve(listener net.Listener) {
	s.listeners = append(s.listeners, listener)
	// Out of descriptors, giving up this one lets us answer the caller, rather than leave it waiting.
	reserve, _ := os.Open(os.DevNull)
	s.running.Go(func() {
		defer func() { _ = reserve.Close() }()
		for {
			conn, err := listener.Accept()
			switch {
			case err == nil:
				s.admit(conn)
			case errors.Is(err, net.ErrClosed):
				return
			case errors.Is(err, syscall.EMFILE) && reserve != nil:
				_ = reserve.Close()
				reserve = nil
			default:
				s.Refused(err)
				time.Sleep(20 * time.Millisecond)
			}
			if reserve == nil && !errors.Is(err, syscall.EMFILE) {
				reserve, _ = os.Open(os.DevNull)
			}
		}
	})
}

func (s *Server) admit(conn net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		_ = conn.Close()
		return
	}
	if len(s.unproven) >= s.Size+spareUnproven {
		_ = s.unproven[0].Close()
		s.unproven = s.unproven[1:]
	}
	s.unproven = append(s.unproven, conn)
	s.running.Go(func() {
		_ = conn.SetDeadline(time.Now().Add(patience))
		// Once the dialer has our answer it counts on the connection, so no limit may end it then.
		hello, session, err := accept(conn, s.Key, s.Rank, func() bool {
			return s.forget(conn) && conn.SetDeadline(time.Time{}) == nil
		})
		if err != nil {
			s.forget(conn)
			_ = conn.Close()
			s.Refused(err)
			return
		}
		s.Proven(conn, hello, session)
	})
}

// forget reports false if the connection has been dropped already.
func (s *Server) forget(conn net.Conn) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.Index(s.unproven, conn)
	if i >= 0 {
		s.unproven = slices.Delete(s.unproven, i, i+1)
	}
	return i >= 0
}

// Close closes the listeners and unproven connections, and waits for calls of Proven to return.
func (s *Server) Close() {
	s.mu.Lock()
	s.closed = true
	for _, listener := range s.listeners {
		_ = listener.Close()
	}
	for _, conn := range s.unproven {
		_ = conn.Close()
	}
	s.unproven = nil
	s.mu.Unlock()
	s.running.Wait()
}
