// Package member spreads what every rank must hear: deaths, Abort, and the end of a
// communicator's collectives. It also runs the barrier of Finalize.
//
// The lowest living rank coordinates, and has a connection to each other rank. All that a rank
// has learnt is a set of facts, so when the coordinator dies, the next one dials everybody, both
// sides of each new connection repeat what they know, and nothing is lost.
package member

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/mpiwire/mpiwire/internal/handshake"
	"github.com/mpiwire/mpiwire/internal/proto"
	"github.com/mpiwire/mpiwire/sock"
)

// abortWait bounds each wait on the way out.
const abortWait = time.Second

// Config says who this rank is and what it does on hearing things. The functions are called
// without any lock held.
type Config struct {
	Rank, Size int
	Liveness   time.Duration
	Dial       func(ctx context.Context, rank int, purpose handshake.Purpose) (net.Conn, error)

	Died    func(rank int, cause error)
	Aborted func(rank, code int)
	GaveUp  func(proto.Ending)
	Alone   func()
}

type kind uint8

const (
	died       kind = iota + 1 // Rank
	aborted                    // Rank, Code; only the first counts
	gaveUp                     // Ending
	finalizing                 // Rank; only the coordinator needs to know
	alone                      // Rank is the one that is not finalizing
	released                   // the barrier is over
)

type fact struct {
	Kind   kind
	Rank   int
	Code   int
	Text   string
	Ending proto.Ending
}

// identity is equal for facts that say the same.
func (f fact) identity() fact {
	switch f.Kind {
	case aborted, gaveUp:
		return fact{Kind: f.Kind, Ending: proto.Ending{Context: f.Ending.Context}}
	default:
		return fact{Kind: f.Kind, Rank: f.Rank}
	}
}

// Roster is one rank's part.
type Roster struct {
	config  Config
	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	running sync.WaitGroup
	over    chan struct{} // closed when the barrier is released
	aborted chan struct{} // closed when Config.Aborted has returned

	mu          sync.Mutex
	coordinator int
	stopWatch   context.CancelFunc
	lines       map[int]*line
	facts       []fact
	known       map[fact]bool
	deaths      int
	untold      int   // deaths for which Config.Died has not returned; the barrier waits for them
	settled     int   // ranks that are dead or finalizing
	wantAbort   *fact // ours, until the coordinator says which came first
}

// New returns a roster that hears nothing until it adopts a connection.
func New(config Config) *Roster {
	c := &Roster{
		config: config, over: make(chan struct{}), aborted: make(chan struct{}),
		lines: map[int]*line{}, known: map[fact]bool{}, stopWatch: func() {},
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	return c
}

// Adopt takes over a connection to a coordinator, or a coordinator's to a rank.
func (c *Roster) Adopt(rank int, conn net.Conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil || c.isDead(rank) || c.lines[rank] != nil {
		_ = conn.Close()
		return
	}
	if rank == c.coordinator {
		c.stopWatch()
	}
	sock.LimitSilence(conn, c.config.Liveness)
	l := newLine(conn)
	c.lines[rank] = l
	for _, f := range c.facts {
		c.pass(f, rank, l)
	}
	if c.wantAbort != nil {
		l.send(*c.wantAbort)
	}
	c.running.Go(func() {
		c.lost(rank, l.receive(func(f fact) {
			if f.Rank >= 0 && f.Rank < c.config.Size {
				c.learn(f)
			}
		}))
	})
}

func (c *Roster) isDead(rank int) bool { return c.known[fact{Kind: died, Rank: rank}] }

func (c *Roster) isFinalizing(rank int) bool { return c.known[fact{Kind: finalizing, Rank: rank}] }

// lost is called when a rank's connection has ended, or cannot be made.
func (c *Roster) lost(rank int, err error) {
	reason := "it was killed, or exited without Finalize"
	var unreached sock.RaceError
	if sock.Vanished(err) {
		reason = "its host has stopped answering (MPIWIRE_LIVENESS)"
	} else if errors.As(err, &unreached) {
		reason = fmt.Sprintf("it no longer answers (%v)", err)
	}
	c.learn(fact{Kind: died, Rank: rank, Text: reason})
}

// pass sends a fact along a line, if the other end could need it.
func (c *Roster) pass(f fact, rank int, l *line) {
	if f.Kind == finalizing && rank > c.config.Rank || f.Kind == alone && f.Rank != rank {
		return
	}
	l.send(f)
}

// learn records a fact, passes it on and acts on it, unless it is known or the job is over.
func (c *Roster) learn(f fact) {
	c.mu.Lock()
	ended := c.ctx.Err() != nil || c.known[fact{Kind: released}] || c.known[fact{Kind: aborted}]
	if ended || c.known[f.identity()] || f.Kind == died && f.Rank == c.config.Rank {
		c.mu.Unlock()
		return
	}
	if (f.Kind == died || f.Kind == finalizing) && !c.isDead(f.Rank) && !c.isFinalizing(f.Rank) {
		c.settled++
	}
	c.known[f.identity()], c.facts = true, append(c.facts, f)
	if leads := c.coordinator == c.config.Rank; leads && f.Kind != finalizing || !leads && f.Kind != released && f.Kind != alone {
		for rank, l := range c.lines {
			c.pass(f, rank, l)
		}
	}
	if f.Kind == died {
		c.deaths++
		c.untold++
		c.bury(f.Rank)
	}
	c.mu.Unlock()
	c.act(f)
	c.advanceBarrier(f)
}

func (c *Roster) act(f fact) {
	switch f.Kind {
	case died:
		c.config.Died(f.Rank, errors.New(f.Text))
	case aborted:
		c.flush()
		c.config.Aborted(f.Rank, f.Code)
		close(c.aborted)
	case gaveUp:
		c.config.GaveUp(f.Ending)
	case alone:
		if f.Rank == c.config.Rank {
			c.config.Alone()
		}
	case released:
		close(c.over)
	case finalizing:
	}
}

// advanceBarrier has the coordinator draw the conclusion from a fact that settles a rank.
func (c *Roster) advanceBarrier(cause fact) {
	c.mu.Lock()
	if cause.Kind == died {
		c.untold--
	}
	var next fact
	if c.coordinator == c.config.Rank && c.untold == 0 && (cause.Kind == died || cause.Kind == finalizing) {
		switch c.config.Size - c.settled {
		case 0:
			next.Kind = released
		case 1:
			for next.Kind = alone; c.isDead(next.Rank) || c.isFinalizing(next.Rank); {
				next.Rank++
			}
		}
	}
	c.mu.Unlock()
	if next.Kind != 0 {
		c.learn(next)
	}
}

// GiveUp ends a context on every rank.
func (c *Roster) GiveUp(ending proto.Ending) { c.learn(fact{Kind: gaveUp, Ending: ending}) }

// Barrier returns when every living rank has called it, or the job has been aborted.
func (c *Roster) Barrier() {
	c.learn(fact{Kind: finalizing, Rank: c.config.Rank})
	select {
	case <-c.over:
	case <-c.aborted:
	case <-c.ctx.Done():
	}
}

// Abort has Config.Aborted called on every rank. If several ranks abort, all hear of the same one.
func (c *Roster) Abort(code int) {
	f := fact{Kind: aborted, Rank: c.config.Rank, Code: code}
	c.mu.Lock()
	wait := abortWait
	// A coordinator that has just taken over may lack lines, so it waits like the others.
	if c.coordinator == c.config.Rank && len(c.lines) == c.config.Size-1-c.deaths || c.ctx.Err() != nil {
		wait = 0
	} else {
		c.wantAbort = &f
		for _, l := range c.lines {
			l.send(f)
		}
	}
	c.mu.Unlock()
	select {
	case <-c.aborted:
		return
	case <-time.After(wait):
	}
	c.learn(f)
	select {
	case <-c.aborted:
	case <-c.over:
	case <-c.ctx.Done():
	}
}

// flush waits a little for the lines to take what is queued.
func (c *Roster) flush() {
	c.mu.Lock()
	lines := make([]*line, 0, len(c.lines))
	for _, l := range c.lines {
		lines = append(lines, l)
	}
	c.mu.Unlock()
	deadline := time.Now().Add(abortWait)
	for _, l := range lines {
		l.flush(deadline)
	}
}

// Close ends the connections. To ranks that have not been released, it looks like a death.
func (c *Roster) Close() {
	c.flush()
	c.mu.Lock()
	c.cancel()
	for _, l := range c.lines {
		l.close()
	}
	c.mu.Unlock()
	c.running.Wait()
}
