package device_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/mpiwire/mpiwire/device"
)

func TestSendrecvSendsWhatItsBufferHeldHoweverTheTwoOverlap(t *testing.T) {
	everyLayout(t, func(t *testing.T, c *device.Comm) {
		s := side{T: t, Comm: c, peer: (c.Rank() + c.Size() - 1) % c.Size()}
		for _, size := range []int{1, 40, 5000, 200 * kib, 256*kib + 1, 5*mib + 3} {
			for _, shift := range []int{0, 1, -1, size / 2, -size + 1} {
				memory := make([]byte, 3*size+2)
				send, recv := memory[size+1:][:size], memory[size+1+shift:][:size]
				copy(send, pattern(c.Rank(), size))
				st, err := c.Sendrecv(send, (c.Rank()+1)%c.Size(), 0, recv, s.peer, 0)
				s.verify(st, err, recv, s.peer, size)
			}
		}
	})
}

func TestCollectivesTakeBuffersThatOverlapInPart(t *testing.T) {
	everyLayout(t, func(t *testing.T, c *device.Comm) {
		for _, length := range []int{2, 200, 3000, 150_001} {
			var parts [][]int64
			for rank := range c.Size() {
				parts = append(parts, numbers(rank, length))
			}
			all := slices.Concat(parts...)
			sum := fold(parts, device.Sum)
			for _, shift := range []int{1, -1, length / 2, 1 - length} {
				memory := make([]int64, (2+c.Size())*length)
				send, result := memory[length+shift:][:length], memory[length:]
				fill := func() []int64 { copy(send, numbers(c.Rank(), length)); return send }
				ok(t, device.Allreduce(c, fill(), result[:length], device.Sum))
				same(t, result[:length], sum)
				if ok(t, device.Reduce(c, fill(), result[:length], device.Sum, c.Size()-1)); c.Rank() == c.Size()-1 {
					same(t, result[:length], sum)
				}
				got, _, err := device.Allgather(c, result[:0], fill())
				ok(t, err)
				same(t, got, all)
				got, _, err = device.Alltoall(c, result[:0], slices.Repeat([][]int64{fill()}, c.Size()))
				ok(t, err)
				same(t, got, all)
				got, err = device.Scatter(c, result[:0], slices.Repeat([][]int64{fill()}, c.Size()), 0)
				ok(t, err)
				equal(t, bytes.Equal(device.Bytes(got), device.Bytes(all[:length])), true)
				if got, _, err = device.Gather(c, result[:0], fill(), 0); c.Rank() == 0 {
					same(t, got, all)
				}
				ok(t, err)
			}
		}
	})
}
