package progress

import (
	"os"
	"slices"
	"time"

	"github.com/mpiwire/mpiwire/internal/proto"
	"github.com/mpiwire/mpiwire/internal/transport"
	"github.com/mpiwire/mpiwire/shmq"
	"github.com/mpiwire/mpiwire/sock"
	"github.com/valyala/bytebufferpool"
)

// Every link has a descriptor whose events the system reports. A ring is either polled, on each pass, or armed,
// so that its peer rings that descriptor. One that has long been idle is armed, and so costs nothing.

const (
	// DrainGrace is how long a draining peer's link may be silent before we stop waiting for its end.
	DrainGrace = 300 * time.Millisecond

	// A ring that has brought nothing for passesPerAge passes is armed, if over fewRings are polled.
	// A doorbell costs about as much as that many looks at a ring.
	passesPerAge, fewRings = 1 << 12, 4
	// anyRank is the source of a request that names none.
	anyRank = -1
)

// Link is a link that can be waited for.
type Link interface {
	transport.Link
	// Ready is a hint that Peek or ReadInto has something. It does not stay true on a silent link.
	// The goroutine that reads may call it while another writes.
	Ready() bool
	// Descriptor is what is watched for events, and Notice is called after each.
	Descriptor() int
	Notice()
}

// LinkMaker turns settled connections into links.
type LinkMaker struct {
	LocalRanks int // that share memory with this one, itself included
	staging    bytebufferpool.Pool
}

// NewSegment makes the memory for a link that will be shared memory.
func (m *LinkMaker) NewSegment() (*os.File, error) { return shmq.NewSegment(m.LocalRanks) }

// Open takes over a socket, beside which there is a segment or nil. Exactly one of the two ranks is first.
func (m *LinkMaker) Open(socket int, segment *os.File, first bool) (Link, error) {
	if segment == nil {
		return sock.Open(socket, &m.staging), nil
	}
	ring, err := shmq.Open(segment, socket, first)
	if err != nil {
		return nil, err
	}
	return ring, nil
}

type link struct {
	Link
	ring   *shmq.Link // the same, if it is shared memory
	lane   *proto.Lane
	rank   int
	polled bool // it is an open ring, and in links.rings
	used   bool // since the last aging
	closed bool
}

type links struct {
	byDescriptor []*link
	first        []*link // by rank; not its rails
	rings        []*link // those polled; only appended to, or replaced, as the poller peeks unlocked
	latest       *link   // that has brought something, or nil
	armedRings   int
	sockets      int
	wantingRoom  []*link // sockets that are watched for room to write
	overdue      []int   // draining ranks whose grace has run out

	pollDebt   uint // passes since events were asked for
	emptyPolls uint // counts calls of pollOnce that have found nothing
	pushed     bool // the last Push has moved something
	age        int  // passes since the last aging
}

// Attach takes over a finished link.
func (e *Engine) Attach(rank int, conn Link, path proto.Path) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closing || !e.worker.Wants(rank, path) {
		conn.Close()
		return
	}
	fd := conn.Descriptor()
	if err := e.events.Add(fd); err != nil {
		conn.Close()
		e.worker.Drain(rank, proto.MayBeAlive, err)
		return
	}
	l := &link{Link: conn, rank: rank, used: true}
	e.byDescriptor = append(e.byDescriptor, make([]*link, max(fd+1-len(e.byDescriptor), 0))...)
	if e.byDescriptor[fd] = l; path != proto.Rail {
		e.first[rank] = l
	}
	if l.ring, _ = conn.(*shmq.Link); l.ring != nil {
		l.polled, e.rings = true, append(e.rings, l)
	} else {
		e.sockets++
	}
	l.lane = e.worker.Attach(rank, conn, path, fd)
	e.summon()
}

// Drain reports that a rank has died, or that its link cannot be made or kept. What it had sent is read first.
func (e *Engine) Drain(rank int, verdict proto.Verdict, cause error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.worker.Drain(rank, verdict, cause)
}

func (e *Engine) detach(l *link) {
	e.events.Remove(l.Descriptor())
	switch l.closed, e.byDescriptor[l.Descriptor()] = true, nil; {
	case l.ring == nil:
		e.sockets--
	case l.polled:
		l.polled = false
		e.rings = slices.DeleteFunc(slices.Clone(e.rings), func(other *link) bool { return other == l })
	default:
		e.armedRings--
	}
}

// likely returns the open link to a rank or, for anyRank, the one that has been heard from last, or nil.
// It is polled from now on.
func (e *Engine) likely(rank int) *link {
	l := e.latest
	if rank != anyRank {
		l = e.first[rank]
	}
	if l == nil || l.closed {
		return nil
	}
	if !l.polled && l.ring != nil {
		e.startPolling(l)
	}
	return l
}

func (e *Engine) startPolling(l *link) {
	l.ring.Disarm()
	l.polled, l.used, e.rings = true, true, append(e.rings, l)
	e.armedRings--
}

// armIdleRings stops polling the rings that have brought nothing since the last time.
func (e *Engine) armIdleRings() {
	if e.age = 0; len(e.rings) <= fewRings {
		return
	}
	e.rings = slices.DeleteFunc(slices.Clone(e.rings), func(l *link) bool {
		if l.used {
			l.used = false
			return false
		}
		if l.ring.Arm(false); l.ring.Ready() {
			l.ring.Disarm()
			return false
		}
		l.polled = false
		e.armedRings++
		return true
	})
}

// arm makes every link raise an event: for frames, and for room if it needs that.
func (e *Engine) arm() {
	for _, l := range e.rings {
		l.ring.Arm(false)
	}
	for lane, wantsRoom := range e.worker.BusyLanes() {
		switch l := e.byDescriptor[lane.ID]; {
		case !wantsRoom:
		case l.ring == nil:
			e.events.WantRoom(lane.ID, true)
			e.wantingRoom = append(e.wantingRoom, l)
		default:
			if !l.polled {
				e.startPolling(l)
			}
			l.ring.Arm(true)
		}
	}
}

func (e *Engine) disarm() {
	for _, l := range e.rings {
		l.ring.Disarm()
	}
	for _, l := range e.wantingRoom {
		if !l.closed {
			e.events.WantRoom(l.Descriptor(), false)
		}
	}
	e.wantingRoom = e.wantingRoom[:0]
}
