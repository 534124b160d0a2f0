package launch

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"net/netip"
	"os"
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
	Port  int // ssh's, or 0
}

// A name cannot start with a dash, so ssh never takes it for an option.
var hostName = regexp.MustCompile(`^(\w[\w.-]*@)?(\w[\w.-]*|[0-9a-fA-F:.]*:[0-9a-fA-F:.]*(%[\w.-]+)?)$`)

var (
	looseSigns    = regexp.MustCompile(`\s*([=:])\s*`)
	inBrackets    = regexp.MustCompile(`\[[^\]]*\]`)
	bracketedIPv4 = regexp.MustCompile(`\[\d+\.`)
	listEntry     = regexp.MustCompile(`(\[[^\]]*\]|[^,])+`)
)

// HostList gathers hosts from lists and files.
type HostList struct {
	Hosts []Host
	// Ignored holds the settings, such as ifhn, that other launchers act on and we do not.
	Ignored []string

	spellings map[string]string // the first of each name, by its lower case
}

// AddList reads a list such as a:2,node[1-3,7]:4.
func (l *HostList) AddList(list string) error {
	count := 0
	for _, entry := range listEntry.FindAllString(list, -1) {
		added, err := l.addEntry(entry)
		if count += added; err != nil {
			return fmt.Errorf("%.80q: %w", entry, err)
		}
	}
	if count == 0 {
		return errors.New("no host is named")
	}
	return nil
}

// AddFile reads the forms of Hydra, Open MPI, MPICH.NT, PBS, LSF and Grid Engine.
func (l *HostList) AddFile(file io.Reader) error {
	lines := bufio.NewScanner(transform.NewReader(file, unicode.BOMOverride(unicode.UTF8.NewDecoder())))
	number, count := 0, 0
	for lines.Scan() {
		for line := range strings.SplitSeq(lines.Text(), "\r") {
			number++
			entry, _, _ := strings.Cut(line, "#")
			added, err := l.addEntry(entry)
			if count += added; err != nil {
				return fmt.Errorf("line %d, %.80q: %w", number, line, err)
			}
		}
	}
	if err := lines.Err(); err != nil {
		return fmt.Errorf("line %d: %w", number+1, err)
	}
	if count == 0 {
		return errors.New("it names no host")
	}
	return nil
}

// AddPath is AddFile for a file's name.
func (l *HostList) AddPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	return l.AddFile(file)
}

// addEntry reads host, host:4, host 4 or host slots=4 user=ann, and returns how many hosts it names.
func (l *HostList) addEntry(entry string) (int, error) {
	words := strings.Fields(looseSigns.ReplaceAllString(inBrackets.ReplaceAllStringFunc(entry, withoutSpace), "$1"))
	if len(words) == 0 {
		return 0, nil
	}
	pattern, counts := splitCount(words[0])
	if len(words) == 4 && strings.Contains(words[2], "@") && !strings.Contains(words[2], "=") {
		words = words[:2] // Grid Engine's queue and binding
	}
	settings := hostSettings{counts: counts}
	for _, word := range words[1:] {
		if err := l.readSetting(&settings, word); err != nil {
			return 0, err
		}
	}
	slots, err := settings.slots()
	if err != nil {
		return 0, err
	}
	if strings.Contains(inBrackets.ReplaceAllString(pattern, ""), ",") { // it could be a table's row: host,slots
		return 0, fmt.Errorf("%.80q is not a host name; write one host on a line, as host or host:4", pattern)
	}
	names, err := bootstrap.ExpandNodeList(pattern)
	if err != nil {
		return 0, fmt.Errorf("%.80q is not a host name: %w", pattern, err)
	}
	for _, name := range names {
		if settings.user != "" {
			name = settings.user + "@" + name
		}
		if err := l.add(Host{name, slots, settings.port}); err != nil {
			return 0, err
		}
	}
	return len(names), nil
}

func withoutSpace(text string) string { return strings.Join(strings.Fields(text), "") }

func (l *HostList) add(host Host) error {
	if !hostName.MatchString(host.Name) {
		return fmt.Errorf("%.80q is not a host name", host.Name)
	}
	if len(l.Hosts) == bootstrap.MaxSize {
		return fmt.Errorf("there are over %d hosts", bootstrap.MaxSize)
	}
	// ssh's aliases depend on the letter case, but two spellings of a name are still one host.
	at := strings.IndexByte(host.Name, '@') + 1
	key := host.Name[:at] + strings.ToLower(host.Name[at:])
	if l.spellings == nil {
		l.spellings = map[string]string{}
	}
	host.Name = cmp.Or(l.spellings[key], host.Name)
	l.spellings[key] = host.Name
	if last := len(l.Hosts) - 1; last >= 0 && l.Hosts[last].Name == host.Name {
		l.Hosts[last].Slots += host.Slots
	} else {
		l.Hosts = append(l.Hosts, host)
	}
	return nil
}

type hostSettings struct {
	counts     []string
	most, user string
	port       int
}

func (l *HostList) readSetting(s *hostSettings, word string) (err error) {
	key, value, isSetting := strings.Cut(word, "=")
	switch key = strings.ReplaceAll(strings.ToLower(key), "-", "_"); {
	case !isSetting:
		s.counts = append(s.counts, word)
	case key == "slots" || key == "cpu" || key == "count":
		s.counts = append(s.counts, value)
	case slices.Contains([]string{"max_slots", "slots_max", "max_cpu", "cpu_max", "max_count", "count_max"}, key):
		s.most = value
	case key == "user" || key == "username" || key == "user_name":
		s.user = value
	case key == "port":
		if s.port, err = strconv.Atoi(value); err != nil || s.port < 1 || s.port > math.MaxUint16 {
			return fmt.Errorf("%.80q is not a port", word)
		}
	case slices.Contains([]string{"binding", "ifhn", "boards", "sockets", "sockets_per_board", "cores", "cores_per_socket"}, key):
		if !slices.Contains(l.Ignored, key) {
			l.Ignored = append(l.Ignored, key)
		}
	default:
		return fmt.Errorf("%.80q is none of slots=, max_slots=, user= and port=", word)
	}
	return nil
}

func (s *hostSettings) slots() (int, error) {
	if len(s.counts) == 0 {
		s.counts = []string{cmp.Or(s.most, "1")}
	}
	slots, err := strconv.Atoi(s.counts[0])
	if err != nil || len(s.counts) > 1 || slots < 1 || slots > bootstrap.MaxSize {
		return 0, fmt.Errorf("a host takes one number of slots, from 1 to %d", bootstrap.MaxSize)
	}
	return slots, nil
}

// splitCount splits host:4 and [address]:4. A bare IPv6 address has no count.
func splitCount(word string) (name string, counts []string) {
	if _, err := netip.ParseAddr(word[strings.IndexByte(word, '@')+1:]); err == nil {
		return word, nil
	}
	if i := strings.LastIndexByte(word, ':'); i > strings.LastIndexByte(word, ']') {
		word, counts = word[:i], []string{word[i+1:]}
	}
	if strings.Contains(word, ":") || bracketedIPv4.MatchString(word) { // the brackets are an address's, not a range's
		word = strings.NewReplacer("[", "", "]", "").Replace(word)
	}
	return word, counts
}
