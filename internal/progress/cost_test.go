package progress

import (
	"testing"

	"github.com/mpiwire/mpiwire/internal/proto"
)

// These run both ranks on one goroutine, so they time our instructions and no cache line's journey.

func BenchmarkSendAndRecv(b *testing.B) {
	ranks, buf := star(b, 2), make([]byte, 8)
	for i := range b.N {
		from := i & 1
		_ = ranks[from].Send(buf, 1-from, 0, proto.Standard)
		_, _ = ranks[1-from].Recv(buf, from, 0)
	}
}

func BenchmarkIsendAndIrecv(b *testing.B) {
	const window = 64
	ranks, buf := star(b, 2), make([]byte, 8)
	var sends, receives [window]Request
	for range b.N / window {
		for i := range window {
			receives[i] = ranks[1].Irecv(buf, 0, 0)
		}
		for i := range window {
			sends[i] = ranks[0].Isend(buf, 1, 0, proto.Gatherable)
		}
		_, _ = WaitAll(sends[:]), WaitAll(receives[:])
	}
}
