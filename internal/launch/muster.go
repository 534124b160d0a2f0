package launch

import (
	"fmt"
	"slices"
	"time"

	"github.com/mpiwire/mpiwire/bootstrap"
)

// muster follows the ranks through Init, which a wrapper may make them call several times in turn.
// A rank that is alive is waited for, however long. One that has ended is not.
type muster struct {
	ranks   []attendance
	waiting int // ranks in Init
	// missed is the exit of the rank that had joined the fewest jobs, or nil.
	missed *event

	limit time.Duration // 0: the ranks keep the time themselves
	// slow fires when the first rank has waited a while, and stuck when all have for the limit.
	slow, stuck <-chan time.Time
}

type attendance struct {
	joined int // how many jobs
	inInit bool
}

func newMuster(size int, settings bootstrap.Settings) *muster {
	m := &muster{ranks: make([]attendance, size)}
	if !settings.TimeoutStated {
		m.limit = settings.Timeout
	}
	return m
}

// note takes in a rank's progress or exit. If Init can then never finish, it says why.
func (m *muster) note(e event) (hopeless string) {
	if e.Rank < 0 || e.Rank >= len(m.ranks) {
		return ""
	}
	rank := &m.ranks[e.Rank]
	if rank.inInit {
		m.waiting--
	}
	switch rank.inInit = e.Kind == eventEntered; e.Kind {
	case eventEntered:
		if m.waiting++; m.waiting == 1 {
			m.slow = time.After(bootstrap.Impatience)
		}
	case eventJoined:
		rank.joined++
	default:
		if m.missed == nil || rank.joined < m.ranks[m.missed.Rank].joined {
			m.missed = &e
		}
	}
	if m.restartClock(); m.waiting == 0 {
		m.slow = nil
	}
	if m.waiting == 0 || m.missed == nil {
		return ""
	}
	joined := m.ranks[m.missed.Rank].joined
	if !slices.ContainsFunc(m.ranks, func(a attendance) bool { return a.inInit && a.joined >= joined }) {
		return ""
	}
	if joined > 0 {
		return fmt.Sprintf("rank %d %s, but others have called Init again and wait for it", m.missed.Rank, m.missed.Data)
	}
	return fmt.Sprintf("rank %d %s before Init, where others wait for it", m.missed.Rank, m.missed.Data)
}

func (m *muster) restartClock() {
	if m.stuck = nil; m.waiting == len(m.ranks) && m.limit > 0 {
		m.stuck = time.After(m.limit)
	}
}

// delay says who holds Init up.
func (m *muster) delay() string {
	var absent []int
	for rank, a := range m.ranks {
		if !a.inInit {
			absent = append(absent, rank)
		}
	}
	if absent == nil {
		return "every rank is in Init, which is slow; SIGQUIT (Ctrl-\\) makes each say what it waits for"
	}
	return "still waiting for " + bootstrap.FormatRanks(absent) + " to call Init"
}
