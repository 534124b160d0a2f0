package device_test

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/mpiwire/mpiwire/device"
	"github.com/mpiwire/mpiwire/device/devicetest"
	"github.com/mpiwire/mpiwire/internal/traffic"
)

// protocols has a size for each way that a message can travel.
var protocols = []int{0, 8, 300, 40 * kib, 3*mib + 1}

func TestConformanceSizes(t *testing.T) {
	// Every threshold is a power of two, or one of the two inline limits.
	sizes := []int{0, 43, 44, 45, 47, 48, 49, 5*mib + 3}
	for size := 2; size <= 2*mib; size *= 2 {
		sizes = append(sizes, size-1, size, size+1)
	}
	converse(t, func(s side) {
		for i, size := range sizes {
			s.await()
			ok(s.T, s.Send(pattern(i, size), s.peer, i))
			early := s.Isend(pattern(-i, size), s.peer, i)
			s.signal()
			ok(s.T, errOf(early.Wait()))
		}
	}, func(s side) {
		for i, size := range sizes {
			buf := make([]byte, size+3)[3:]
			posted := s.Irecv(buf, s.peer, i)
			s.signal()
			st, err := posted.Wait()
			s.verify(st, err, buf, i, size)
			s.await()
			s.expect(s.peer, i, -i, size)
		}
	})
}

func TestConformanceOrderOfSends(t *testing.T) {
	sizes := slices.Concat(protocols, []int{2 * mib, 1, mib, 0, 7})
	converse(t, func(s side) {
		var requests []device.Request
		for i, size := range sizes {
			requests = append(requests, s.Isend(pattern(i, size), s.peer, 5))
		}
		ok(s.T, device.WaitAll(requests...))
	}, func(s side) {
		for i, size := range sizes {
			s.expect([]int{s.peer, device.AnySource}[i%2], []int{5, device.AnyTag}[i/2%2], i, size)
		}
	})
}

func TestConformanceEarliestReceiveWins(t *testing.T) {
	const count, decoys = 40, 30
	converse(t, func(s side) {
		s.await()
		for i := range count {
			ok(s.T, s.Send(pattern(i, 16), s.peer, 5))
		}
		s.await()
	}, func(s side) {
		var requests []device.Request
		for range decoys { // enough to bring in the hash
			requests = append(requests, s.Irecv(nil, s.peer, 6))
		}
		bufs := make([][16]byte, count)
		for i := range bufs {
			requests = append(requests, s.Irecv(bufs[i][:], []int{s.peer, device.AnySource}[i%2], []int{5, device.AnyTag}[i/2%2]))
		}
		s.signal()
		for i := range bufs {
			st, err := requests[decoys+i].Wait()
			s.verify(st, err, bufs[i][:], i, 16)
		}
		for _, decoy := range requests[:decoys] {
			decoy.Cancel()
			is(s.T, errOf(decoy.Wait()), device.ErrCanceled)
		}
		s.signal()
	})
}

func TestConformanceProgressWithoutWait(t *testing.T) {
	for _, size := range protocols {
		// The other side makes no call at all until the first has finished.
		finished := make([]chan struct{}, 4)
		for i := range finished {
			finished[i] = make(chan struct{})
		}
		converse(t, func(s side) {
			request := s.Isend(pattern(1, size), s.peer, 0)
			<-finished[s.Rank()]
			ok(s.T, errOf(request.Wait()))
			ok(s.T, s.Ssend(pattern(2, size), s.peer, 0))
			finished[s.Rank()] <- struct{}{}
		}, func(s side) {
			s.expect(s.peer, 0, 1, size)
			buf := make([]byte, size)
			request := s.Irecv(buf, s.peer, 0)
			finished[s.peer] <- struct{}{}
			<-finished[s.peer]
			st, err := request.Wait()
			s.verify(st, err, buf, 2, size)
		})
	}
}

func TestConformanceTruncation(t *testing.T) {
	cases := [][2]int{{1, 0}, {9, 8}, {300, 20}, {40 * kib, 5000}, {3 * mib, 0}, {3 * mib, 10}, {3 * mib, 2*mib + 1}}
	converse(t, func(s side) {
		for _, c := range cases {
			s.await()
			ok(s.T, s.Send(pattern(1, c[0]), s.peer, 0))
			ok(s.T, s.Send(pattern(1, c[0]), s.peer, 0))
			ok(s.T, s.Send(pattern(2, 10), s.peer, 0))
		}
	}, func(s side) {
		for _, c := range cases {
			for posted := range 2 {
				buf := make([]byte, c[1]+64)
				if posted == 1 {
					ok(s.T, errOf(s.Probe(s.peer, 0)))
				}
				request := s.Irecv(buf[:c[1]], s.peer, 0)
				if posted == 0 {
					s.signal()
				}
				st, err := request.Wait()
				is(s.T, err, device.ErrTruncated)
				s.verify(st, nil, buf, 1, c[1])
				equal(s.T, bytes.Count(buf[c[1]:], []byte{0}), 64)
				equal(s.T, strings.Contains(err.Error(), fmt.Sprintf("%d bytes with tag 0, and the buffer holds %d", c[0], c[1])), true)
			}
			s.expect(s.peer, 0, 2, 10)
		}
	})
}

func TestConformanceSsendWaitsForTheMatch(t *testing.T) {
	converse(t, func(s side) {
		for _, size := range protocols {
			request := s.Issend(pattern(1, size), s.peer, 0)
			s.await() // it has arrived
			_, done, err := request.Test()
			ok(s.T, err)
			equal(s.T, done, false)
			s.signal()
			ok(s.T, errOf(request.Wait()))
		}
	}, func(s side) {
		for _, size := range protocols {
			ok(s.T, errOf(s.Probe(s.peer, 0)))
			s.signal()
			s.await()
			s.expect(s.peer, 0, 1, size)
		}
	})
}

// The first answer that an Ssend sees may be that to an earlier Issend.
func TestConformanceSsendTakesNoOtherAnswerForItsOwn(t *testing.T) {
	var receiving atomic.Int64
	devicetest.Run(t, 2, func(t *testing.T, c *device.Comm) {
		s := side{T: t, Comm: c, peer: 1 - c.Rank()}
		for round := range 500 {
			if c.Rank() == 0 {
				earlier := c.Issend(pattern(round, round), 1, 0)
				ok(t, c.Ssend(pattern(round, 8), 1, 1))
				equal(t, receiving.Load(), int64(round+1))
				ok(t, errOf(earlier.Wait()))
			} else {
				s.expect(0, 0, round, round)
				receiving.Add(1)
				s.expect(0, 1, round, 8)
			}
			ok(t, c.Barrier())
		}
	}, patient)
}

func TestConformanceSendrecv(t *testing.T) {
	everyLayout(t, func(t *testing.T, c *device.Comm) {
		s := side{T: t, Comm: c, peer: (c.Rank() + c.Size() - 1) % c.Size()}
		for _, size := range protocols {
			buf := make([]byte, size)
			st, err := c.Sendrecv(pattern(c.Rank(), size), (c.Rank()+1)%c.Size(), 1, buf, s.peer, 1)
			s.verify(st, err, buf, s.peer, size)
		}
	})
}

func TestConformanceProbes(t *testing.T) {
	converse(t, func(s side) {
		for _, size := range protocols {
			s.await()
			ok(s.T, device.WaitAll(s.Isend(pattern(1, size), s.peer, 3), s.Isend(pattern(2, 5), s.peer, 3)))
		}
	}, func(s side) {
		for _, size := range protocols {
			_, found, err := s.Iprobe(device.AnySource, device.AnyTag)
			ok(s.T, err)
			equal(s.T, found, false)
			s.signal()
			want := device.Status{Source: s.peer, Tag: 3, Len: size}
			probed, err := s.Probe(device.AnySource, device.AnyTag)
			ok(s.T, err)
			equal(s.T, probed, want)
			probed, _, _ = s.Iprobe(s.peer, 3)
			equal(s.T, probed, want)
			message, probed, err := s.Mprobe(s.peer, 3)
			ok(s.T, err)
			equal(s.T, probed, want)
			s.expect(s.peer, 3, 2, 5)
			buf := make([]byte, size)
			st, err := message.Recv(buf)
			s.verify(st, err, buf, 1, size)
			is(s.T, errOf(message.Recv(buf)), device.ErrSpent)
		}
	})
}

func TestConformanceCancelWinsWhollyOrNotAtAll(t *testing.T) {
	const count = 200
	converse(t, func(s side) {
		for i := range count {
			request := s.Isend(pattern(i, protocols[i%4]), s.peer, 0)
			request.Cancel() // a send goes on
			ok(s.T, errOf(request.Wait()))
		}
	}, func(s side) {
		for i := range count {
			buf := make([]byte, protocols[i%4])
			request := s.Irecv(buf, s.peer, 0)
			request.Cancel()
			if st, err := request.Wait(); err == nil {
				s.verify(st, err, buf, i, len(buf))
			} else {
				is(s.T, err, device.ErrCanceled)
				equal(s.T, bytes.Count(buf, []byte{0}), len(buf))
				s.expect(s.peer, 0, i, len(buf))
			}
		}
	})
}

func TestConformanceProcNull(t *testing.T) {
	everyLayout(t, func(t *testing.T, c *device.Comm) {
		check := func(st device.Status, err error) {
			t.Helper()
			ok(t, err)
			equal(t, st, device.Status{Source: device.ProcNull, Tag: device.AnyTag})
		}
		ok(t, c.Ssend([]byte{1}, device.ProcNull, 0))
		check(c.Recv([]byte{1}, device.ProcNull, 4))
		check(c.Irecv(nil, device.ProcNull, 4).Wait())
		check(c.Probe(device.ProcNull, 4))
		check(c.Sendrecv(nil, device.ProcNull, 0, nil, device.ProcNull, 0))
		message, st, err := c.Mprobe(device.ProcNull, 4)
		check(st, err)
		check(message.Recv(nil))
	})
}

func TestConformanceContextsAreApart(t *testing.T) {
	everyLayout(t, func(t *testing.T, c *device.Comm) {
		wild := c.Irecv(nil, device.AnySource, device.AnyTag)
		other, err := c.Dup()
		ok(t, err)
		ok(t, c.Barrier())
		ok(t, errOf(other.Sendrecv(nil, (c.Rank()+1)%c.Size(), 0, nil, device.AnySource, device.AnyTag)))
		wild.Cancel()
		is(t, errOf(wild.Wait()), device.ErrCanceled)
	})
}

func TestConformanceWithContext(t *testing.T) {
	everyLayout(t, func(t *testing.T, c *device.Comm) {
		ctx, cancel := context.WithCancel(t.Context())
		bound := c.WithContext(ctx)
		request := bound.Irecv(nil, device.AnySource, 1)
		go cancel()
		is(t, errOf(bound.Probe(device.AnySource, 1)), context.Canceled)
		<-request.Done()
		is(t, errOf(request.Wait()), context.Canceled)
		ok(t, bound.Barrier())
		ok(t, bound.Send(nil, c.Rank(), 2))
		ok(t, errOf(bound.Recv(nil, c.Rank(), 2))) // it is there already
	})
}

func TestConformancePastTheCredit(t *testing.T) {
	// Each is eager on every path and is charged 32 KiB, so these are over any sender's credit.
	const count, size = 4200, 16*kib + 1
	converse(t, func(s side) {
		var requests []device.Request
		buf := pattern(1, size)
		for i := range count {
			requests = append(requests, s.Isend(buf, s.peer, i))
		}
		_, done, _ := requests[count-1].Test()
		equal(s.T, done, false)
		s.signal()
		ok(s.T, device.WaitAll(requests...))
	}, func(s side) {
		s.await()
		buf := make([]byte, size)
		for i := range count {
			st, err := s.Recv(buf, s.peer, device.AnyTag)
			equal(s.T, st.Tag, i)
			if i%50 == 0 || err != nil {
				s.verify(st, err, buf, 1, size)
			}
		}
	})
}

func TestConformanceRandomTraffic(t *testing.T) {
	for seed := range uint64(2) {
		everyLayout(t, func(t *testing.T, c *device.Comm) {
			other, err := c.Dup()
			ok(t, err)
			ok(t, traffic.Plan{Seed: seed, Messages: 400 / c.Size(), MaxSize: mib}.Run(c, other))
		})
	}
}
