package launch

import (
	"bytes"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestNoLineHoldsTwoRanks(t *testing.T) {
	file, err := os.Create(t.TempDir() + "/out")
	if err != nil {
		t.Fatal(err)
	}
	o := newOutput(file, file, true, nil)
	for _, e := range []event{
		{eventStdout, 0, 0, []byte("a")}, {eventStdout, 0, 0, []byte("b\nc")}, {eventStderr, 1, 0, []byte("x\ny")},
		{eventStdout, 0, 0, []byte("\n")}, {eventStderr, 1, 0, []byte("z")}, {eventStdout, 0, 0, []byte("d")},
	} {
		o.write(e)
	}
	o.endLines()
	if got, _ := os.ReadFile(file.Name()); string(got) != "[0] ab\n[0] c\n[1] x\n[1] yz\n[0] d\n" {
		t.Errorf("got %q", got)
	}
}

func TestTheStartOfALineWaitsOnlyAMoment(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		j := newLineJoiner(&out, func() bool { return false })
		defer j.flush()
		step := func(text string, pause time.Duration, want string) {
			t.Helper()
			_, _ = j.Write([]byte(text))
			time.Sleep(pause)
			j.mu.Lock()
			defer j.mu.Unlock()
			if got := string(out.Next(out.Len())); got != want {
				t.Errorf("after %.20q: got %.20q, want %.20q", text, got, want)
			}
		}
		step("a\nb", 30*time.Millisecond, "a\n")
		step("c\n.", 30*time.Millisecond, "bc\n")
		step(".", 30*time.Millisecond, "..") // more dots do not put it off
		block := strings.Repeat("x", stdioBlock)
		step(block, 500*time.Millisecond, "")
		step("y", 50*time.Millisecond, block+"y")
	})
}
