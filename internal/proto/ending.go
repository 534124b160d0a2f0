package proto

import (
	"encoding/json"
	"errors"
	"strings"

	"github.com/mpiwire/mpiwire/internal/wire"
)

// An error in a collective ends that communicator's collectives on every rank. Package member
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

// GiveUp ends a group's collectives because of err. It returns what every other rank's EndContext needs.
func (g *Group) GiveUp(err error) Ending {
	w := g.worker
	ending := Ending{
		Context: g.context, Text: "this communicator's collectives have ended: " + err.Error(), Blamed: -1,
		Invalid: errors.Is(err, ErrInvalid), Finalized: errors.Is(err, ErrFinalized),
	}
	if blamed, ok := errors.AsType[*wire.PeerError](err); ok && blamed.Rank >= 0 && blamed.Rank < g.size {
		ending.Blamed, ending.Text, ending.Dead = g.JobRank(blamed.Rank), blamed.Err.Error(), g.peers[blamed.Rank].dead
	}
	ending.Text = strings.ToValidUTF8(ending.Text[:min(len(ending.Text), maxText)], "")
	w.EndContext(ending)
	return ending
}

// maxText bounds a text that travels in a frame, which may quote the program's own names.
const maxText = 4 << 10

// EndContext fails a context's receives and refuses its messages, now and from now on.
func (w *Worker) EndContext(ending Ending) {
	context := ending.Context
	if w.ended[context] != nil || context%2 == 0 || ending.Blamed >= len(w.peers) {
		return
	}
	w.ended[context], w.troubles = &ending, w.troubles+1
	w.withdrawWhere(func(r *Request) error {
		if r.group.context == context {
			return r.group.refusal()
		}
		return nil
	})
	w.takeUnexpected(context, w.refuseEnded)
}

func (w *Worker) refuseEnded(m *Message) {
	if m.kind != kindEager {
		w.tellEnding(m.from, w.ended[m.entry.Key.Context()])
	}
	w.refuse(m, refusedContext)
}

func (w *Worker) tellEnding(p *peer, ending *Ending) {
	if p != w.self {
		text, _ := json.Marshal(ending) // cannot fail
		w.tell(p, frame{header: wire.Header{Kind: kindEnded}, text: text})
	}
}

func (w *Worker) heardEnding(text []byte) error {
	var ending Ending
	if json.Unmarshal(text, &ending) != nil {
		return wire.Corrupt("ending of length", uint64(len(text)))
	}
	w.EndContext(ending)
	return nil
}

// checkCollectives ends a group of collectives if a member has failed or given them up.
func (g *Group) checkCollectives() {
	w := g.worker
	ending := w.ended[g.context]
	if g.ended = g.nextFailure(); g.ended != nil || ending == nil {
		return
	}
	if g.ended = ending; ending.Blamed < 0 {
		return
	}
	p := &w.peers[ending.Blamed]
	p.dead = p.dead || ending.Dead && p != w.self
	cause := error(ending)
	if ending.Finalized {
		cause = ErrFinalized
	}
	g.ended = &wire.PeerError{Rank: g.place(p.rank), Err: cause}
}
