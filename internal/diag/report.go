// Package diag words a rank's reports. It sees only snapshots, never live state.
package diag

import (
	"fmt"
	"runtime"
	"strings"
	"time"
)

// Snapshot is what a rank was doing at one moment.
type Snapshot struct {
	Finalizing bool
	Polling    bool // a goroutine waits, and has not slept yet
	Blocked    List[Call]
	Pending    List[Request]
	Unmatched  List[Message]
}

// String completes a sentence that begins with the rank.
func (s Snapshot) String() string {
	state := "is not in an mpiwire call"
	switch {
	case s.Blocked.Count > 0:
		state = "is waiting"
	case s.Finalizing:
		state = "is in Finalize, waiting for the other ranks"
	case s.Polling:
		state = "is waiting on requests"
	}
	return state + s.Blocked.lines("blocked") + s.Pending.lines("pending") + s.Unmatched.lines("unmatched message")
}

// Leftovers says what a program that has reached the end of Finalize has left undone, or is empty.
func Leftovers(unreceived List[Message], uncollected int) string {
	text := unreceived.lines("message that nobody received")
	if uncollected > 0 {
		text += fmt.Sprintf("\n  requests that nobody waited for: %d", uncollected)
	}
	if text == "" {
		return ""
	}
	return "left work undone at Finalize" + text
}

// Rows bounds each list.
const Rows = 10

// List counts items, and keeps the first few.
type List[T fmt.Stringer] struct {
	Count int
	first [Rows]T
}

// Add calls describe only if the item is kept.
func (l *List[T]) Add(describe func() T) {
	if l.Count++; l.Count <= Rows {
		l.first[l.Count-1] = describe()
	}
}

func (l *List[T]) lines(title string) (text string) {
	for _, item := range l.first[:min(l.Count, Rows)] {
		text += fmt.Sprintf("\n  %s: %v", title, item)
	}
	if l.Count > Rows {
		text += fmt.Sprintf("\n  %s: and %d more", title, l.Count-Rows)
	}
	return text
}

// Call is a goroutine that is blocked.
type Call struct {
	Name       string    // as the library knows it
	Collective string    // the call that this is a part of, if any
	Callers    []uintptr // if it sleeps
	Waited     time.Duration
	Request    Request
}

func (c Call) String() string {
	name, where := c.Name, ""
	if c.Callers != nil {
		name, where = c.site()
		where += fmt.Sprintf(", for %v", c.Waited.Round(100*time.Millisecond))
	}
	if c.Collective != "" {
		name = c.Collective
	}
	return fmt.Sprintf("%s%s: %v", name, where, c.Request)
}

// site names the call that the program has made, which may be built on c.Name, and says where.
func (c Call) site() (name, where string) {
	const library = "github.com/mpiwire/mpiwire/"
	name, frames := c.Name, runtime.CallersFrames(c.Callers)
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if function, ok := strings.CutPrefix(frame.Function, library+"device."); ok {
			function = strings.TrimSuffix(function, "[...]")
			name = function[strings.LastIndex(function, ".")+1:]
		} else if !strings.HasPrefix(frame.Function, library+"internal/") {
			return name, fmt.Sprintf(" at %s:%d", frame.File, frame.Line)
		}
	}
	return name, ""
}

// Kind is what a request waits to do.
type Kind uint8

// The kinds.
const (
	Send Kind = iota
	SynchronousSend
	HeldBackSend
	Receive
	Wait // for a message that it does not store in a buffer of the program's
)

// Request is a send or receive under way.
type Request struct {
	Kind     Kind
	Peer     int // in the job, or -1 for any
	Unlinked bool
	Bytes    int
	Label    Label
}

func (r Request) String() string {
	envelope := fmt.Sprintf("rank %d%v", r.Peer, r.Label)
	if r.Peer < 0 {
		envelope = "any rank" + r.Label.String()
	}
	if r.Unlinked {
		envelope += " (no link yet: that rank has not answered)"
	}
	return fmt.Sprintf([...]string{
		Send:            "send of %d bytes to %s",
		SynchronousSend: "synchronous send of %d bytes to %s",
		HeldBackSend:    "send of %d bytes to %s, held back by flow control",
		Receive:         "receive of up to %d bytes from %s",
		Wait:            "wait for a message from %[2]s",
	}[r.Kind], r.Bytes, envelope)
}

// Message is one that has no receive.
type Message struct {
	Source, Bytes int
	Label         Label
}

func (m Message) String() string {
	return fmt.Sprintf("%d bytes from rank %d%v", m.Bytes, m.Source, m.Label)
}

// Label is the part of an envelope beside the rank.
type Label struct {
	Communicator         uint64 // 0 for the world
	Tag                  int
	InCollective, AnyTag bool
}

func (l Label) String() (text string) {
	switch {
	case l.InCollective:
		text = ", in a collective"
	case l.AnyTag:
		text = ", any tag"
	default:
		text = fmt.Sprintf(", tag %d", l.Tag)
	}
	if l.Communicator > 0 {
		text += fmt.Sprintf(", on communicator %d (ranks are the world's)", l.Communicator)
	}
	return text
}
