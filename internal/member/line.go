package member

import (
	"errors"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/mpiwire/mpiwire/internal/codec"
)

// line is a control connection. Sending never blocks, since the other end may be stopped.
type line struct {
	conn net.Conn

	mu      sync.Mutex
	queue   []fact
	writing chan struct{} // closed when the queue has been written; nil while nobody writes
}

func newLine(conn net.Conn) *line { return &line{conn: conn} }

func (l *line) send(f fact) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queue = append(l.queue, f)
	if l.writing == nil {
		l.writing = make(chan struct{})
		go l.write()
	}
}

func (l *line) write() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.queue) > 0 {
		batch := l.queue
		l.queue = nil
		l.mu.Unlock()
		if err := codec.Write(l.conn, batch); err != nil && !errors.Is(err, syscall.EPIPE) && !errors.Is(err, syscall.ECONNRESET) {
			l.close() // the reader then reports it, as it does a hang-up
		}
		l.mu.Lock()
	}
	close(l.writing)
	l.writing = nil
}

func (l *line) flush(deadline time.Time) {
	l.mu.Lock()
	writing := l.writing
	l.mu.Unlock()
	if writing != nil {
		select {
		case <-writing:
		case <-time.After(time.Until(deadline)):
		}
	}
}

// receive hands on each fact, and returns why there are no more.
func (l *line) receive(learn func(fact)) error {
	for {
		batch, err := codec.Read[[]fact](l.conn)
		if err != nil {
			return err
		}
		for _, f := range batch {
			learn(f)
		}
	}
}

func (l *line) close() { _ = l.conn.Close() }
