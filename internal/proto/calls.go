package proto

import (
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"github.com/mpiwire/mpiwire/internal/match"
)

// Call is a collective call, with all that the ranks must agree on.
type Call struct {
	What  *Term
	Type  *Term // of the elements, or nil
	Op    *Term // or nil
	Root  int   // or -1
	Bytes int   // or -1, where they may differ
}

// Term is a name for reports, and a hash that is equal on ranks that mean the same.
type Term struct {
	Name string
	Hash uint64
}

// NewTerm hashes the definition, which need not hold the name.
func NewTerm(name, definition string) *Term {
	t := &Term{Name: name}
	for _, b := range []byte(definition) {
		t.Hash = mix(t.Hash, uint64(b))
	}
	return t
}

func mix(hash, word uint64) uint64 {
	high, low := bits.Mul64(hash^word^0x2545f4914f6cdd1d, 0x9e3779b97f4a7c15)
	return high ^ low
}

// equals is ==, which would call a function.
func (c *Call) equals(other *Call) bool {
	return c.What == other.What && c.Root == other.Root && c.Type == other.Type && c.Bytes == other.Bytes && c.Op == other.Op
}

func (c *Call) signature() uint64 {
	hash := mix(mix(c.What.Hash, uint64(c.Root)), uint64(c.Bytes))
	if c.Type != nil {
		hash = mix(hash, c.Type.Hash)
	}
	if c.Op != nil {
		hash = mix(hash, c.Op.Hash)
	}
	return hash
}

func (c *Call) String() string {
	text := c.What.Name
	if c.Root >= 0 {
		text += fmt.Sprint(" with root ", c.Root)
	}
	var details []string
	if c.Bytes >= 0 {
		details = append(details, fmt.Sprint(c.Bytes, " bytes"))
	}
	for _, term := range []*Term{c.Type, c.Op} {
		if term != nil {
			details = append(details, term.Name)
		}
	}
	if details != nil {
		text += " (" + strings.Join(details, ", ") + ")"
	}
	return text
}

// loggedRuns is how many runs of equal calls a communicator remembers, to explain a disagreement.
const loggedRuns = 32

// callLog is a communicator's collective calls so far.
type callLog struct {
	count uint64
	// chain is a hash of them all, in order. It is the tag of the last one's messages, so a message
	// fits only on a rank that has made the same calls.
	chain uint64
	runs  []callRun // the latest; past loggedRuns, a ring
	last  int       // an index into runs
}

type callRun struct {
	Call
	signature   uint64
	first, last uint64 // numbers of calls, from 1
}

func (l *callLog) add(call *Call) {
	if l.count++; len(l.runs) == 0 || !l.runs[l.last].equals(call) {
		if l.last++; l.last >= len(l.runs) {
			l.wrapOrGrow()
		}
		run := &l.runs[l.last]
		run.Call, run.signature, run.first = *call, call.signature(), l.count
	}
	run := &l.runs[l.last]
	run.last, l.chain = l.count, mix(l.chain+l.count, run.signature)
}

func (l *callLog) wrapOrGrow() {
	if l.last = len(l.runs) % loggedRuns; len(l.runs) < loggedRuns {
		l.runs = append(l.runs, callRun{})
	}
}

func (l *callLog) oldestFirst() []callRun {
	next := min(l.last+1, len(l.runs))
	return slices.Concat(l.runs[next:], l.runs[:next])
}

// current describes the last call to begin.
func (l *callLog) current() string {
	if len(l.runs) == 0 {
		return "a collective"
	}
	return l.runs[l.last].String()
}

// Begin says which collective the group is about to carry, and returns the tag of its messages.
func (g *Group) Begin(call *Call) (tag int) {
	g.comm.calls.add(call)
	return int(g.comm.calls.chain & match.MaxTag)
}
