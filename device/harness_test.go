package device_test

import (
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/mpiwire/mpiwire/device"
	"github.com/mpiwire/mpiwire/device/devicetest"
	"github.com/mpiwire/mpiwire/internal/traffic"
)

const (
	kib = 1 << 10
	mib = 1 << 20
)

// patient keeps a slow or emulated machine from looking like a deadlock.
var patient = devicetest.Patience(time.Minute)

type layout struct {
	name    string
	ranks   int
	options []devicetest.Option
}

var layouts = []layout{
	{"self", 1, nil},
	{"shm", 2, nil},
	{"shm without single copy", 2, []devicetest.Option{devicetest.NoSingleCopy()}},
	{"tcp", 2, []devicetest.Option{devicetest.TCP()}},
	{"2+2", 4, []devicetest.Option{devicetest.ShmGroup(2)}},
}

func everyLayout(t *testing.T, f func(*testing.T, *device.Comm)) {
	t.Helper()
	for _, layout := range layouts {
		runLayout(t, layout, f)
	}
}

func runLayout(t *testing.T, l layout, f func(*testing.T, *device.Comm)) {
	t.Helper()
	t.Run(l.name, func(t *testing.T) { devicetest.Run(t, l.ranks, f, append(l.options, patient)...) })
}

func onBothTransports(t *testing.T, ranks int, f func(*testing.T, *device.Comm)) {
	t.Helper()
	runLayout(t, layout{"shm", ranks, nil}, f)
	runLayout(t, layout{"tcp", ranks, []devicetest.Option{devicetest.TCP()}}, f)
}

// side is one end of a conversation. Its signals go by another communicator.
type side struct {
	*testing.T
	*device.Comm
	peer      int
	signals   *device.Comm
	signalTag int
}

// converse has every rank send to the next, which may be itself, and receive from the one before.
func converse(t *testing.T, sender, receiver func(s side)) {
	t.Helper()
	everyLayout(t, func(t *testing.T, c *device.Comm) {
		signals, err := c.Dup()
		ok(t, err)
		var both sync.WaitGroup
		both.Go(func() { sender(side{t, c, (c.Rank() + 1) % c.Size(), signals, 0}) })
		both.Go(func() { receiver(side{t, c, (c.Rank() + c.Size() - 1) % c.Size(), signals, 1}) })
		both.Wait()
	})
}

func (s side) signal() { ok(s.T, s.signals.Send(nil, s.peer, s.signalTag)) }

func (s side) await() {
	_, err := s.signals.Recv(nil, s.peer, 1-s.signalTag)
	ok(s.T, err)
}

func pattern(id, size int) []byte { return traffic.Pattern(uint64(id), size) }

// expect receives the message that was made by pattern(id, size).
func (s side) expect(src, tag, id, size int) device.Status {
	s.Helper()
	buf := make([]byte, size+1)
	st, err := s.Recv(buf, src, tag)
	s.verify(st, err, buf, id, size)
	return st
}

func (s side) verify(st device.Status, err error, buf []byte, id, size int) {
	s.Helper()
	ok(s.T, err)
	equal(s.T, [2]int{st.Source, st.Len}, [2]int{s.peer, size})
	ok(s.T, traffic.Check(uint64(id), buf[:size]))
}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func is(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func contains(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got error %v, want %q in it", err, want)
	}
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func errOf[T any](_ T, err error) error { return err }
