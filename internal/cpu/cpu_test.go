package cpu

import (
	"bytes"
	"math/rand/v2"
	"testing"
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
