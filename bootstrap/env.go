package bootstrap

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Env is a copy of the environment. Space around a value is dropped, and an empty value is unset.
type Env map[string]string

// NewEnv takes NAME=value strings, as from os.Environ.
func NewEnv(environ []string) Env {
	env := Env{}
	for _, entry := range environ {
		name, value, _ := strings.Cut(entry, "=")
		env[name] = value
	}
	return env
}

// List returns the NAME=value strings.
func (e Env) List() (environ []string) {
	for _, name := range slices.Sorted(maps.Keys(e)) {
		environ = append(environ, name+"="+e[name])
	}
	return environ
}

// Get returns a variable's value.
func (e Env) Get(name string) string { return strings.TrimSpace(e[name]) }

// Has reports whether a variable is set.
func (e Env) Has(name string) bool { return e.Get(name) != "" }

func (e Env) unset(names ...string) {
	for _, name := range names {
		delete(e, name)
	}
}

func (e Env) require(name string) (string, error) {
	if !e.Has(name) {
		return "", fmt.Errorf("%s is not set", name)
	}
	return e.Get(name), nil
}

func (e Env) number(name string, low, high int) (int, error) {
	text, err := e.require(name)
	if err != nil {
		return 0, err
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < low || n > high {
		return 0, fmt.Errorf("%s=%s is not a whole number from %d to %d", name, text, low, high)
	}
	return n, nil
}

// rankAndSize reads the two from the named variables.
func (e Env) rankAndSize(job *Job, rank, size string) (err error) {
	if job.Size, err = e.number(size, 1, MaxSize); err != nil {
		return err
	}
	if job.Rank, err = e.number(rank, 0, job.Size-1); err != nil {
		return fmt.Errorf("%w, as %s=%d requires", err, size, job.Size)
	}
	return nil
}

// ParseDuration reads a number of seconds, or a Go duration such as 1m30s.
func ParseDuration(text string) (time.Duration, error) {
	text = strings.ToLower(strings.ReplaceAll(text, " ", ""))
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 {
		return 0, errors.New("not a time: give seconds, or a duration such as 1m30s")
	}
	return d, nil
}

func (e Env) duration(name string, least time.Duration, into *time.Duration) (err error) {
	if !e.Has(name) {
		return nil
	}
	if *into, err = ParseDuration(e.Get(name)); err != nil {
		return fmt.Errorf("%s=%s is %w", name, e.Get(name), err)
	}
	if *into < least {
		return fmt.Errorf("%s=%s is under the least allowed, %v", name, e.Get(name), least)
	}
	return nil
}

func (e Env) flag(name string, into *bool) error {
	switch strings.ToLower(e.Get(name)) {
	case "":
	case "1", "true", "yes", "on":
		*into = true
	case "0", "false", "no", "off":
		*into = false
	default:
		return fmt.Errorf("%s=%s is neither 1 nor 0", name, e.Get(name))
	}
	return nil
}

// ports reads a list such as 12000-12015 or 5001,5002.
func (e Env) ports(name string) (ports []int, err error) {
	for part := range strings.FieldsFuncSeq(e.Get(name), func(r rune) bool { return r == ',' }) {
		low, high, ok := parsePortRange(part)
		if !ok || len(ports) > math.MaxUint16 {
			return nil, fmt.Errorf("%s=%s is not a list of ports", name, e.Get(name))
		}
		for port := low; port <= high; port++ {
			ports = append(ports, port)
		}
	}
	return ports, nil
}

func parsePortRange(text string) (low, high int, ok bool) {
	first, last, isRange := strings.Cut(text, "-")
	if !isRange {
		last = first
	}
	low, _ = strconv.Atoi(strings.TrimSpace(first)) // 0 if it is no number
	high, _ = strconv.Atoi(strings.TrimSpace(last))
	return low, high, 0 < low && low <= high && high <= math.MaxUint16
}

// ReadSettings reads the variables that mean the same under every launcher.
func ReadSettings(env Env) (Settings, error) {
	s, singleCopy := DefaultSettings(), true
	err := errors.Join(
		env.duration("MPIWIRE_TIMEOUT", time.Millisecond, &s.Timeout),
		env.duration("MPIWIRE_LIVENESS", 4*time.Second, &s.Liveness),
		env.duration("MPIWIRE_STALL", 0, &s.Stall),
		env.flag("MPIWIRE_SYNC", &s.Sync),
		env.flag("MPIWIRE_DEBUG", &s.Debug),
		env.flag("MPIWIRE_SINGLE_COPY", &singleCopy),
	)
	s.NoSingleCopy, s.PreferSingleCopy = !singleCopy, singleCopy && env.Get("MPIWIRE_SINGLE_COPY") != ""
	s.TimeoutStated = env.Has("MPIWIRE_TIMEOUT")
	s.LauncherPID, _ = strconv.Atoi(env.Get(launcherVariable))
	s.Interfaces = strings.FieldsFunc(env.Get("MPICH_COMNIC"), func(r rune) bool { return r == ',' || r == ' ' })
	if text := env.Get("MPIWIRE_PORTS"); text != "" {
		var ok bool
		if s.Ports.Low, s.Ports.High, ok = parsePortRange(text); !ok {
			err = errors.Join(err, fmt.Errorf("MPIWIRE_PORTS=%s is not a range of ports such as 40000-40999", text))
		}
	}
	return s, err
}

func digest(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return fmt.Sprintf("%x", sum[:8])
}
