package launch

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/mpiwire/mpiwire/bootstrap"
)

// Host is a machine, as ssh names it, and how many ranks it takes in its turn.
type Host struct {
	Name  string
	Slots int
}

// A name cannot start with a dash, so ssh never takes it for an option.
var hostName = regexp.MustCompile(`^(\w[\w.-]*@)?(\w[\w.-]*|[0-9a-fA-F:.]*:[0-9a-fA-F:.]*(%[\w.-]+)?)$`)

var looseSigns = regexp.MustCompile(`\s*([=:])\s*`)

// ParseHosts reads a list such as a:2,b:2.
func ParseHosts(list string) (hosts []Host, err error) {
	for entry := range strings.SplitSeq(list, ",") {
		if hosts, err = appendHost(hosts, entry); err != nil {
			return nil, fmt.Errorf("%q: %w", entry, err)
		}
	}
	if len(hosts) == 0 {
		return nil, errors.New("no host is named")
	}
	return hosts, nil
}

// ParseHostFile reads the forms of Hydra, Open MPI, MPICH.NT and PBS.
func ParseHostFile(file io.Reader) (hosts []Host, err error) {
	lines := bufio.NewScanner(transform.NewReader(file, unicode.BOMOverride(unicode.UTF8.NewDecoder())))
	number := 0
	for lines.Scan() {
		for line := range strings.SplitSeq(lines.Text(), "\r") {
			number++
			entry, _, _ := strings.Cut(line, "#")
			if hosts, err = appendHost(hosts, entry); err != nil {
				return nil, fmt.Errorf("line %d, %.80q: %w", number, line, err)
			}
		}
	}
	if err := lines.Err(); err != nil {
		return nil, fmt.Errorf("line %d: %w", number+1, err)
	}
	if len(hosts) == 0 {
		return nil, errors.New("it names no host")
	}
	return hosts, nil
}

// appendHost reads host, host:4, host 4 or host slots=4 max_slots=8. A blank entry adds nothing.
func appendHost(hosts []Host, entry string) ([]Host, error) {
	words := strings.Fields(looseSigns.ReplaceAllString(entry, "$1"))
	if len(words) == 0 {
		return hosts, nil
	}
	name, counts := splitCount(words[0])
	if !hostName.MatchString(name) {
		return nil, fmt.Errorf("%.80q is not a host name", name)
	}
	var most string
	for _, word := range words[1:] {
		switch key, value, isSetting := strings.Cut(strings.ToLower(word), "="); {
		case !isSetting:
			counts = append(counts, word)
		case key == "slots" || key == "cpu":
			counts = append(counts, value)
		case key == "max_slots" || key == "max-slots":
			most = value
		default:
			return nil, fmt.Errorf("%.80q is not slots=N or max_slots=N", word)
		}
	}
	if len(counts) == 0 {
		counts = append(counts, cmp.Or(most, "1"))
	}
	slots, err := strconv.Atoi(counts[0])
	if err != nil || len(counts) > 1 || slots < 1 || slots > bootstrap.MaxSize {
		return nil, fmt.Errorf("a host takes one number of slots, from 1 to %d", bootstrap.MaxSize)
	}
	if len(hosts) == bootstrap.MaxSize {
		return nil, fmt.Errorf("there are over %d hosts", bootstrap.MaxSize)
	}
	at := strings.IndexByte(name, '@') + 1
	name = name[:at] + strings.ToLower(name[at:])
	if last := len(hosts) - 1; last >= 0 && hosts[last].Name == name {
		hosts[last].Slots += slots
		return hosts, nil
	}
	return append(hosts, Host{name, slots}), nil
}

// splitCount splits host:4 and [address]:4. A bare IPv6 address has no count.
func splitCount(word string) (name string, counts []string) {
	if _, err := netip.ParseAddr(word[strings.IndexByte(word, '@')+1:]); err == nil {
		return word, nil
	}
	if i := strings.LastIndexByte(word, ':'); i > strings.LastIndexByte(word, ']') {
		word, counts = word[:i], []string{word[i+1:]}
	}
	return strings.NewReplacer("[", "", "]", "").Replace(word), counts
}

// place is where a rank runs.
type place struct {
	host            string
	localRank       int
	shmLow, shmHigh int
}

// place fills each host's slots in turn, and wraps around.
func (j *Job) place() ([]place, error) {
	hosts, size := j.Hosts, j.Ranks
	if len(hosts) == 0 {
		hosts = []Host{{Slots: max(size, 1)}}
	}
	if size == 0 {
		for _, host := range hosts {
			size += host.Slots
		}
	}
	if size < 1 || size > bootstrap.MaxSize {
		return nil, fmt.Errorf("a job has 1 to %d ranks, not %d", bootstrap.MaxSize, size)
	}
	places, ranksOf := make([]place, 0, size), map[string][]int{}
	for turn := 0; len(places) < size; turn++ {
		host := hosts[turn%len(hosts)]
		for range min(host.Slots, size-len(places)) {
			ranksOf[host.Name] = append(ranksOf[host.Name], len(places))
			places = append(places, place{host: host.Name, localRank: len(ranksOf[host.Name]) - 1})
		}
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
