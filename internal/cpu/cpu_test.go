package cpu

import (
	"bytes"
	"context"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime"
	"sync/atomic"
	"testing"
	"time"
)

func TestCopyIsCopyAtEveryLengthAndAlignment(t *testing.T) {
	const room = 40 << 10
	random := rand.NewChaCha8([32]byte{1})
	pick, source := rand.New(random), make([]byte, room)
	_, _ = random.Read(source)
	for range 2000 {
		got, want := make([]byte, room), make([]byte, room)
		from, to := pick.IntN(128), pick.IntN(128)
		src, end := source[from:from+pick.IntN(room-128)], to+pick.IntN(room-128)
		if Copy(got[to:end], src) != copy(want[to:end], src) || !bytes.Equal(got, want) {
			t.Fatalf("%d bytes from offset %d, into %d to %d", len(src), from, to, end)
		}
	}
}

// Without preemption by signal, a collection ends only if Yield itself lets the goroutine be stopped.
func TestALoopOfYieldLetsTheCollectorIn(t *testing.T) {
	const noSignals = "asyncpreemptoff=1"
	if os.Getenv("GODEBUG") != noSignals {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		again := exec.CommandContext(ctx, os.Args[0], "-test.run", t.Name())
		again.Env = append(os.Environ(), "GODEBUG="+noSignals)
		if output, err := again.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
		return
	}
	var collected atomic.Bool
	go func() {
		runtime.GC()
		collected.Store(true)
	}()
	for !collected.Load() {
		Yield()
	}
}
