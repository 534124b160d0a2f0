package launch

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/mpiwire/mpiwire/bootstrap"
)

// place is where a rank runs, and what.
type place struct {
	host            string
	app             int
	shmLow, shmHigh int
}

// place fills each host's slots in turn, and wraps around.
func (j *Job) place() (places []place, err error) {
	hosts, turn, taken := []Host{{Slots: 1}}, 0, 0
	ranksOf := map[string][]int{}
	for i, app := range j.Apps {
		if len(app.Hosts) > 0 {
			hosts, turn, taken = app.Hosts, 0, 0
		}
		count := app.Ranks
		for i := 0; app.Ranks == 0 && i < len(hosts); i++ {
			count += hosts[i].Slots
		}
		if count < 1 || count > bootstrap.MaxSize-len(places) {
			return nil, fmt.Errorf("a job has 1 to %d ranks, not %d", bootstrap.MaxSize, uint(len(places))+uint(count))
		}
		for range count {
			name := hosts[turn].Name
			ranksOf[name] = append(ranksOf[name], len(places))
			places = append(places, place{host: name, app: i})
			if taken++; taken == hosts[turn].Slots {
				turn, taken = (turn+1)%len(hosts), 0
			}
		}
	}
	if len(ranksOf) > 1 && ranksOf[""] != nil {
		return nil, errors.New("a later program has hosts, so the first needs them too")
	}
	for _, ranks := range ranksOf {
		for group := range slices.Chunk(ranks, cmp.Or(j.ShmGroup, len(ranks))) {
			for _, rank := range group {
				places[rank].shmLow, places[rank].shmHigh = group[0], group[len(group)-1]
			}
		}
	}
	return places, nil
}

// isLocal reports whether the job has no other host than this one, and so needs no remote shell.
func (j *Job) isLocal(places []place) bool {
	host := places[0].host
	if slices.ContainsFunc(places, func(p place) bool { return p.host != host }) {
		return false
	}
	own, _ := os.Hostname()
	short := func(name string) string { return strings.Split(name, ".")[0] }
	isOwn := func(name string) bool { return strings.EqualFold(name, host) }
	return host == "" || j.SSH == nil && j.portOf(host) == 0 &&
		(slices.ContainsFunc([]string{"localhost", "127.0.0.1", own, short(own)}, isOwn) || strings.EqualFold(short(host), own))
}

// portOf returns the port that a host file gives for ssh, or 0.
func (j *Job) portOf(name string) int {
	for _, app := range j.Apps {
		if i := slices.IndexFunc(app.Hosts, func(h Host) bool { return h.Name == name && h.Port > 0 }); i >= 0 {
			return app.Hosts[i].Port
		}
	}
	return 0
}
