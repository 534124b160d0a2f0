package member

import (
	"context"

	"github.com/mpiwire/mpiwire/internal/handshake"
)

// bury drops a dead rank's line and, if it was the coordinator, turns to the next. mu is held.
func (c *Roster) bury(rank int) {
	if l := c.lines[rank]; l != nil {
		l.close()
		delete(c.lines, rank)
	}
	if rank != c.coordinator {
		return
	}
	for c.isDead(c.coordinator) {
		c.coordinator++
	}
	c.stopWatch()
	switch next := c.coordinator; {
	case next == c.config.Rank:
		c.takeOver()
	case c.lines[next] == nil:
		ctx, cancel := context.WithCancel(c.ctx)
		c.stopWatch = cancel
		c.running.Go(func() { c.watch(ctx, next) })
	}
}

// takeOver dials every living rank. One that does not answer has died meanwhile.
func (c *Roster) takeOver() {
	for rank := c.config.Rank + 1; rank < c.config.Size; rank++ {
		if c.isDead(rank) {
			continue
		}
		c.running.Go(func() {
			if conn, err := c.config.Dial(c.ctx, rank, handshake.Control); err != nil {
				c.lost(rank, err)
			} else {
				c.Adopt(rank, conn)
			}
		})
	}
}

// watch finds out if the next coordinator dies before it has dialed us, or is dead already.
func (c *Roster) watch(ctx context.Context, rank int) {
	conn, err := c.config.Dial(ctx, rank, handshake.Watch)
	if err == nil {
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
		_, err = conn.Read(make([]byte, 1))
		_ = conn.Close()
	}
	if ctx.Err() == nil {
		c.lost(rank, err)
	}
}
