// Package traffic is for tests: it sends seeded random messages by every means, and checks every byte.
package traffic

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/mpiwire/mpiwire/device"
)

// Pattern returns size bytes that differ for every id and at every offset.
func Pattern(id uint64, size int) []byte {
	buf := make([]byte, (size+7)&^7)
	for i := 0; i < len(buf); i += 8 {
		binary.LittleEndian.PutUint64(buf[i:], word(id, i))
	}
	return buf[:size]
}

func word(id uint64, offset int) uint64 {
	return (id<<36 ^ id + uint64(offset) + 1) * 0x9e3779b97f4a7c15
}

// Check fails unless buf is the Pattern of its length.
func Check(id uint64, buf []byte) error {
	var want [8]byte
	for i := 0; i < len(buf); i += 8 {
		binary.LittleEndian.PutUint64(want[:], word(id, i))
		if got := buf[i:min(i+8, len(buf))]; !bytes.Equal(got, want[:len(got)]) {
			return fmt.Errorf("message %d of %d bytes is wrong at offset %d", id, len(buf), i)
		}
	}
	return nil
}

// Plan is the same on every rank.
type Plan struct {
	Seed     uint64
	Messages int // from each rank to each, on each communicator
	MaxSize  int
	// MayDie makes a peer's failure the end of its messages, and no error.
	MayDie bool
}

// A message's tag is its number, and decides its size and bytes.
func (p Plan) message(lane, src, dst, number int) (id uint64, size int) {
	rng := rand.New(rand.NewPCG(p.Seed, uint64(lane)<<48|uint64(src)<<36|uint64(dst)<<24|uint64(number)))
	return rng.Uint64(), rng.IntN(p.MaxSize>>rng.IntN(20) + 1)
}

// Run carries out the plan on each communicator at once, with a goroutine for each destination.
// It returns at the first error, which may leave the other goroutines blocked.
func (p Plan) Run(comms ...*device.Comm) error {
	results, running := make(chan error, len(comms)*(comms[0].Size()+1)), 0
	start := func(work func() error) {
		running++
		go func() { results <- work() }()
	}
	for lane, c := range comms {
		for dst := range c.Size() {
			start(func() error { return p.send(c, lane, dst) })
		}
		start(func() error { return p.receive(c, lane) })
	}
	for range running {
		if err := <-results; err != nil {
			return err
		}
	}
	return nil
}

// died returns the rank that err blames, or -1 if err is not one to bear.
func (p Plan) died(err error) int {
	if peer := (*device.PeerError)(nil); p.MayDie && errors.As(err, &peer) && !errors.Is(err, device.ErrFinalized) {
		return peer.Rank
	}
	return -1
}

func (p Plan) send(c *device.Comm, lane, dst int) (err error) {
	rng := rand.New(rand.NewPCG(p.Seed+1, uint64(lane<<20|c.Rank()<<10|dst)))
	var pending []device.Request
	for number := 0; number < p.Messages && err == nil; number++ {
		buf := Pattern(p.message(lane, c.Rank(), dst, number))
		switch rng.IntN(8) {
		case 0:
			err = c.Ssend(buf, dst, number)
			clear(buf)
		case 1, 2:
			err = c.Send(buf, dst, number)
			clear(buf) // the call has returned, so this must not show
		case 3:
			pending = append(pending, c.Issend(buf, dst, number))
		case 4:
			err = device.WaitAll(append(pending, c.Isend(buf, dst, number))...)
			pending = nil
		default:
			pending = append(pending, c.Isend(buf, dst, number))
		}
	}
	if err = errors.Join(err, device.WaitAll(pending...)); p.died(err) == dst {
		return nil
	}
	return err
}

func (p Plan) receive(c *device.Comm, lane int) error {
	rng := rand.New(rand.NewPCG(p.Seed+2, uint64(lane<<20|c.Rank())))
	next, dead, open := make([]int, c.Size()), make([]bool, c.Size()), rng.Perm(c.Size())
	buf := make([]byte, p.MaxSize)
	for len(open) > 0 {
		from := open[rng.IntN(len(open))]
		src, tag := from, next[from]
		if rng.IntN(2) == 0 {
			tag = device.AnyTag
			if rng.IntN(2) == 0 {
				src = device.AnySource
			}
		}
		st, err := receiveSomehow(c, rng, buf, src, tag)
		if rank := p.died(err); rank >= 0 {
			dead[rank], open = true, slices.DeleteFunc(open, func(r int) bool { return r == rank })
			continue
		} else if errors.Is(err, device.ErrCanceled) || errors.Is(err, context.DeadlineExceeded) {
			continue
		} else if err != nil {
			return err
		}
		id, size := p.message(lane, st.Source, c.Rank(), st.Tag)
		if st.Len != size || st.Tag != next[st.Source] && !dead[st.Source] {
			return fmt.Errorf("got %+v, but message %d of %d bytes was next", st, next[st.Source], size)
		}
		if err := Check(id, buf[:size]); err != nil {
			return err
		}
		if next[st.Source]++; next[st.Source] == p.Messages {
			open = slices.DeleteFunc(open, func(r int) bool { return r == st.Source })
		}
	}
	return nil
}

func receiveSomehow(c *device.Comm, rng *rand.Rand, buf []byte, src, tag int) (device.Status, error) {
	switch rng.IntN(9) {
	case 0:
		request := c.Irecv(buf, src, tag)
		request.Cancel()
		return request.Wait()
	case 1:
		request := c.Irecv(buf, src, tag)
		<-request.Done()
		return request.Wait()
	case 2:
		request := c.Irecv(buf, src, tag)
		for range 100 {
			if st, done, err := request.Test(); done {
				return st, err
			}
		}
		return request.Wait()
	case 3:
		st, err := c.Probe(src, tag)
		if err != nil {
			return st, err
		}
		return c.Recv(buf[:st.Len], st.Source, st.Tag)
	case 4:
		_, st, err := device.RecvAppend(c, buf[:0], src, tag)
		return st, err
	case 5:
		ctx, cancel := context.WithTimeout(context.Background(), time.Duration(rng.IntN(200))*time.Microsecond)
		defer cancel()
		return c.WithContext(ctx).Recv(buf, src, tag)
	case 6:
		_, st, err := device.WaitAny([]device.Request{{}, c.Irecv(buf, src, tag)})
		return st, err
	}
	return c.Recv(buf, src, tag)
}
