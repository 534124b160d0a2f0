package engine

import (
	"encoding/json"
	"errors"
	"strings"

	"github.com/mpiwire/mpiwire/internal/wire"
)

// An error in a collective ends that communicator's collectives on every rank. Package control
// tells them all. A link carries the news too, ahead of a refusal or a goodbye that it has caused,
// so that every rank gives the first cause.

// Ending says why a context takes no more messages. It is also the error that calls then return.
type Ending struct {
	Context uint64
	Text    string
	Blamed  int // the rank of the job whose failure is the cause, or -1

	Dead               bool // that rank is known to be dead
	Invalid, Finalized bool // the cause was that error
}

func (n *Ending) Error() string { return n.Text }

// Is keeps the kind of the first error.
func (n *Ending) Is(target error) bool {
	return n.Invalid && target == ErrInvalid || n.Finalized && target == ErrFinalized
}

// GiveUp ends a group's collectives on every rank, because of err.
func (g *Group) GiveUp(err error) {
	e := g.engine
	ending := Ending{
		Context: g.context, Text: "this communicator's collectives have ended: " + err.Error(), Blamed: -1,
		Invalid: errors.Is(err, ErrInvalid), Finalized: errors.Is(err, ErrFinalized),
	}
	e.mu.Lock()
	if blamed, ok := errors.AsType[*wire.PeerError](err); ok && blamed.Rank >= 0 && blamed.Rank < g.size {
		ending.Blamed, ending.Text, ending.Dead = g.JobRank(blamed.Rank), blamed.Err.Error(), g.peer(blamed.Rank).dead
	}
	ending.Text = strings.ToValidUTF8(ending.Text[:min(len(ending.Text), maxText)], "")
	e.endContext(ending)
	e.mu.Unlock()
	e.config.GaveUp(ending)
}

// maxText bounds a text that travels in a frame, which may quote the program's own names.
const maxText = 4 << 10

// EndContext fails a context's receives and refuses its messages, now and from now on.
func (e *Engine) EndContext(ending Ending) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.endContext(ending)
}

func (e *Engine) endContext(ending Ending) {
	context := ending.Context
	if e.ended[context] != nil || context%2 == 0 || ending.Blamed >= len(e.peers) {
		return
	}
	e.ended[context], e.troubled = &ending, true
	e.withdrawWhere(func(r *request) error {
		if r.group.context == context {
			return r.group.refusal()
		}
		return nil
	})
	e.takeUnexpected(context, e.refuseEnded)
}

func (e *Engine) refuseEnded(m *message) {
	if m.kind != kindEager {
		e.tellEnding(m.from, e.ended[m.entry.Key.Context()])
	}
	e.refuse(m, refusedContext)
}

func (e *Engine) tellEnding(p *peer, ending *Ending) {
	if p != e.self {
		text, _ := json.Marshal(ending) // cannot fail
		e.tell(p, frame{header: wire.Header{Kind: kindEnded}, text: text})
	}
}

func (e *Engine) heardEnding(text []byte) error {
	var ending Ending
	if json.Unmarshal(text, &ending) != nil {
		return wire.Corrupt("ending of length", uint64(len(text)))
	}
	e.endContext(ending)
	return nil
}

// checkCollectives ends a group of collectives if a member has failed or given them up.
func (g *Group) checkCollectives() {
	e := g.engine
	ending := e.ended[g.context]
	if g.ended = g.nextFailure(); g.ended != nil || ending == nil {
		return
	}
	if g.ended = ending; ending.Blamed < 0 {
		return
	}
	p := &e.peers[ending.Blamed]
	p.dead = p.dead || ending.Dead && p != e.self
	cause := error(ending)
	if ending.Finalized {
		cause = ErrFinalized
	}
	g.ended = &wire.PeerError{Rank: g.place(p.rank), Err: cause}
}
