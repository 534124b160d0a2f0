package device_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/mpiwire/mpiwire/device"
	"github.com/mpiwire/mpiwire/device/devicetest"
)

func TestBadArgumentsAreErrors(t *testing.T) {
	everyLayout(t, func(t *testing.T, c *device.Comm) {
		for _, rank := range []int{-1, c.Size(), device.AnyTag} {
			is(t, c.Send(nil, rank, 0), device.ErrInvalid)
			is(t, errOf(c.Recv(nil, rank, 0)), device.ErrInvalid)
			is(t, errOf(c.Sendrecv(nil, 0, 0, nil, rank, 0)), device.ErrInvalid)
			is(t, errOf(c.Sendrecv(nil, rank, 0, nil, 0, 0)), device.ErrInvalid)
		}
		for _, tag := range []int{-1, 1 << 31, device.AnySource} {
			is(t, errOf(c.Isend(nil, 0, tag).Wait()), device.ErrInvalid)
			is(t, errOf(c.Probe(0, tag)), device.ErrInvalid)
		}
		is(t, c.Send(nil, device.AnySource, 0), device.ErrInvalid)
		is(t, c.Send(nil, 0, device.AnyTag), device.ErrInvalid)
		st, err := c.Sendrecv(nil, c.Rank(), 1<<31-1, nil, device.AnySource, device.AnyTag)
		ok(t, err)
		equal(t, st.Tag, 1<<31-1)
	})
}

func TestRequestsAreSpentOnce(t *testing.T) {
	devicetest.Run(t, 1, func(t *testing.T, c *device.Comm) {
		first := c.Isend(nil, 0, 0)
		ok(t, errOf(first.Wait()))
		second := c.Irecv(nil, 0, 1) // takes the first one's place
		first.Cancel()
		<-first.Done()
		is(t, errOf(first.Wait()), device.ErrSpent)
		_, _, err := first.Test()
		is(t, err, device.ErrSpent)

		all := []device.Request{{}, c.Isend(nil, -1, 0), second, c.Isend([]byte{1}, 0, 1), first, c.Irecv(nil, 0, 0)}
		err = device.WaitAll(all...)
		for _, want := range []error{device.ErrInvalid, device.ErrTruncated, device.ErrSpent} {
			is(t, err, want)
		}
		is(t, errOf(all[5].Wait()), device.ErrSpent)
		ok(t, errOf(device.Request{}.Wait()))
	})
}

func TestWaitAny(t *testing.T) {
	order := []int{2, 0, 3, 1}
	converse(t, func(s side) {
		for _, tag := range order {
			ok(s.T, s.Send(nil, s.peer, tag))
			s.await()
		}
	}, func(s side) {
		requests := make([]device.Request, len(order)+1)
		for tag := range order {
			requests[tag] = s.Irecv(nil, s.peer, tag)
		}
		for _, tag := range order {
			i, st, err := device.WaitAny(requests)
			ok(s.T, err)
			equal(s.T, [2]int{i, st.Tag}, [2]int{tag, tag})
			s.signal()
		}
		i, _, _ := device.WaitAny(requests)
		equal(s.T, i, -1)
	})
}

func TestARankInFinalizeReleasesThoseWhoWaitForIt(t *testing.T) {
	for _, option := range []devicetest.Option{patient, devicetest.TCP()} {
		devicetest.Run(t, 3, func(t *testing.T, c *device.Comm) {
			left := func(err error) {
				t.Helper()
				is(t, err, device.ErrFinalized)
				peer, _ := errors.AsType[*device.PeerError](err)
				equal(t, peer.Rank, 0)
			}
			switch c.Rank() {
			case 0:
				_, _, err := c.Mprobe(1, 7)
				ok(t, err)
				ok(t, c.Send([]byte{1}, 1, 0))
				pending := c.Irecv(nil, device.AnySource, 9)
				ok(t, c.Finalize())
				is(t, errOf(pending.Wait()), device.ErrFinalized)
				is(t, c.Send(nil, 1, 0), device.ErrFinalized)
				is(t, c.Barrier(), device.ErrFinalized)
			case 1:
				left(c.Ssend(nil, 0, 7))
				ok(t, errOf(c.Recv(make([]byte, 1), 0, 0)))
				left(errOf(c.Recv(nil, 0, 0)))
				ok(t, c.Send(nil, 2, 0))
			case 2:
				ok(t, errOf(c.Recv(nil, 1, 0)))
				left(c.Send(make([]byte, 4*mib), 0, 0)) // on a link made only now
				left(errOf(c.Probe(0, 0)))
				equal(t, len(c.Lost()), 0)
			}
		}, option)
	}
}

func TestTransportsAndStats(t *testing.T) {
	devicetest.Run(t, 4, func(t *testing.T, c *device.Comm) {
		var names []string
		for rank := range c.Size() {
			names = append(names, c.Transport(rank^c.Rank()).String())
		}
		equal(t, slices.Equal(names, []string{"self", "shm", "tcp", "tcp"}), true)
		peer := c.Rank() ^ 2
		for _, size := range []int{10, mib} {
			ok(t, errOf(c.Sendrecv(make([]byte, size), peer, 0, make([]byte, size), peer, 0)))
		}
		s := c.Stats()[peer]
		equal(t, [4]uint64{s.MessagesSent, s.BytesSent, s.MessagesReceived, s.BytesReceived}, [4]uint64{2, mib + 10, 2, mib + 10})
		equal(t, s.Transport, device.TCP)
	}, devicetest.ShmGroup(2))
}

func TestViews(t *testing.T) {
	point := struct{ X, Y int32 }{1, 2}
	device.Bytes(device.One(&point))[4] = 7
	equal(t, point.Y, 7)
	equal(t, device.Count[float64](device.Status{Len: 24}), 3)
	defer func() { equal(t, recover() != nil, true) }()
	device.Bytes([]struct{ A [2]string }{})
}

func TestValues(t *testing.T) {
	type value struct {
		Name  string
		Count int
	}
	everyLayout(t, func(t *testing.T, c *device.Comm) {
		ok(t, c.SendValue(value{Name: "a"}, (c.Rank()+1)%c.Size(), 0))
		got := value{"stale", 5}
		ok(t, errOf(c.RecvValue(&got, device.AnySource, 0)))
		equal(t, got, value{Name: "a"})
		got = value{Name: "b", Count: c.Rank()}
		ok(t, c.BcastValue(&got, 0))
		equal(t, got, value{Name: "b"})
		is(t, errOf(c.RecvValue(got, 0, 0)), device.ErrInvalid)
		is(t, c.SendValue(nil, 0, 0), device.ErrInvalid)
		is(t, c.SendValue(func() {}, 0, 0), device.ErrInvalid)
		is(t, c.SendValue((*value)(nil), 0, 0), device.ErrInvalid)

		ok(t, c.Send(make([]byte, 10), c.Rank(), 1))
		numbers, _, err := device.RecvAppend(c, []int32{9}, c.Rank(), 1)
		is(t, err, device.ErrTruncated)
		equal(t, slices.Equal(numbers, []int32{9, 0, 0}), true)
	})
}

func TestWaitAnyGivesEachRequestOnceWhileTheSliceChanges(t *testing.T) {
	const count = 3000
	converse(t, func(s side) {
		for _, tag := range rand.New(rand.NewPCG(3, 3)).Perm(count) {
			ok(s.T, s.Send(nil, s.peer, tag))
		}
	}, func(s side) {
		random, requests, tags := rand.New(rand.NewPCG(4, 4)), make([]device.Request, count), make([]int, count)
		for tag := range requests {
			requests[tag], tags[tag] = s.Irecv(nil, s.peer, tag), tag
		}
		for range count {
			i, st, err := device.WaitAny(requests)
			ok(s.T, err)
			equal(s.T, st.Tag, tags[i])
			equal(s.T, requests[i], device.Request{})
			a, b := random.IntN(count), random.IntN(count)
			requests[a], requests[b], tags[a], tags[b] = requests[b], requests[a], tags[b], tags[a]
		}
		i, _, _ := device.WaitAny(requests)
		equal(s.T, i, -1)
	})
}

// A quadratic loop over this many would take many minutes.
func TestWaitAnyDrainsLongSlicesInAnyOrder(t *testing.T) {
	const count = 200_000
	shuffled := rand.New(rand.NewPCG(5, 5)).Perm(count)
	for name, order := range map[string]func(step int) int{
		"backwards":      func(step int) int { return count - 1 - step },
		"from both ends": func(step int) int { return []int{step / 2, count - 1 - step/2}[step%2] },
		"at random":      func(step int) int { return shuffled[step] },
	} {
		runLayout(t, layout{name: name, ranks: 1}, func(t *testing.T, c *device.Comm) {
			// Two slices are drained in turns, and each request completes only when the last has been collected.
			slices := [2][]device.Request{make([]device.Request, count), make([]device.Request, count)}
			for i := range 2 * count {
				slices[i%2][i/2] = c.Irecv(nil, 0, i)
			}
			deadline := time.Now().Add(time.Minute)
			for step := range 2 * count {
				want := order(step / 2)
				ok(t, c.Send(nil, 0, 2*want+step%2))
				if i, _, err := device.WaitAny(slices[step%2]); i != want || err != nil || time.Now().After(deadline) {
					t.Fatalf("step %d: got %d, %v, want %d in good time", step, i, err, want)
				}
			}
		})
	}
}

func TestWaitAnyDrainsASliceThatShrinksAtEitherEnd(t *testing.T) {
	const count = 400_000
	for name, remove := range map[string]func([]device.Request, int) []device.Request{
		"front": func(s []device.Request, i int) []device.Request { s[i] = s[0]; return s[1:] },
		"back":  func(s []device.Request, i int) []device.Request { s[i] = s[len(s)-1]; return s[:len(s)-1] },
	} {
		runLayout(t, layout{name: name, ranks: 1}, func(t *testing.T, c *device.Comm) {
			requests := make([]device.Request, count)
			for tag := range requests {
				requests[tag] = c.Irecv(nil, 0, tag)
			}
			deadline := time.Now().Add(time.Minute)
			for _, tag := range rand.New(rand.NewPCG(6, 6)).Perm(count) {
				ok(t, c.Send(nil, 0, tag))
				i, st, err := device.WaitAny(requests)
				if err != nil || st.Tag != tag || time.Now().After(deadline) {
					t.Fatalf("with %d left: got tag %d, %v, want %d in good time", len(requests), st.Tag, err, tag)
				}
				requests = remove(requests, i)
			}
		})
	}
}

func TestTestAllCollectsAllOrNone(t *testing.T) {
	converse(t, func(s side) {
		ok(s.T, s.Send(nil, s.peer, 0))
		s.await()
		ok(s.T, s.Send(make([]byte, 2), s.peer, 1))
	}, func(s side) {
		requests := []device.Request{s.Irecv(nil, s.peer, 0), {}, s.Irecv(make([]byte, 1), s.peer, 1)}
		<-requests[0].Done()
		done, err := device.TestAll(requests...)
		ok(s.T, err)
		equal(s.T, done, false)
		for s.signal(); !done; {
			done, err = device.TestAll(requests...)
		}
		is(s.T, err, device.ErrTruncated)
		equal(s.T, errors.Is(err, device.ErrSpent), false)
		is(s.T, errOf(requests[0].Wait()), device.ErrSpent)
	})
}

func TestTestAnyGivesEachRequestOnce(t *testing.T) {
	for _, count := range []int{3, 40} {
		order := rand.New(rand.NewPCG(7, 7)).Perm(count)
		converse(t, func(s side) {
			for _, tag := range order {
				s.await()
				ok(s.T, s.Send(nil, s.peer, tag))
			}
		}, func(s side) {
			requests := make([]device.Request, count)
			for tag := range requests {
				requests[tag] = s.Irecv(nil, s.peer, tag)
			}
			for _, tag := range order {
				i, st, done, err := device.TestAny(requests)
				equal(s.T, i == -1 && !done, true)
				for s.signal(); !done; {
					i, st, done, err = device.TestAny(requests)
				}
				ok(s.T, err)
				equal(s.T, [2]int{i, st.Tag}, [2]int{tag, tag})
			}
			i, _, done, _ := device.TestAny(requests)
			equal(s.T, i == -1 && done, true)
		})
	}
}

func TestImprobeSetsAMessageAside(t *testing.T) {
	sizes := []int{5, mib}
	converse(t, func(s side) {
		for id, size := range sizes {
			s.await()
			ok(s.T, s.Send(pattern(id, size), s.peer, 4))
		}
	}, func(s side) {
		for id, size := range sizes {
			message, st, found, err := s.Improbe(s.peer, device.AnyTag)
			equal(s.T, found, false)
			is(s.T, errOf(message.Recv(nil)), device.ErrSpent)
			for s.signal(); !found && err == nil; {
				message, st, found, err = s.Improbe(s.peer, device.AnyTag)
			}
			equal(s.T, st, device.Status{Source: s.peer, Tag: 4, Len: size})
			_, found, _ = s.Iprobe(s.peer, 4)
			equal(s.T, found, false)
			buf := make([]byte, size)
			st, err = message.Recv(buf)
			s.verify(st, err, buf, id, size)
		}
	})
}

func TestAContextsErrorNamesTheSourceAndTag(t *testing.T) {
	onBothTransports(t, 2, func(t *testing.T, c *device.Comm) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		bound, peer := c.WithContext(ctx), 1-c.Rank()
		_, _, _, pollErr := bound.Improbe(peer, 9)
		for pollErr == nil {
			_, _, pollErr = bound.Iprobe(peer, 9)
		}
		for _, err := range []error{errOf(bound.Recv(nil, peer, 9)), errOf(bound.Irecv(nil, peer, 9).Wait()), errOf(bound.Probe(peer, 9)), pollErr} {
			is(t, err, context.DeadlineExceeded)
			contains(t, err, fmt.Sprintf("from rank %d, tag 9", peer))
		}
		ok(t, c.Barrier())
	})
}

func TestCancelWinsOverAReceiveWhoseSourceHasFinalized(t *testing.T) {
	onBothTransports(t, 2, func(t *testing.T, c *device.Comm) {
		if c.Rank() == 1 {
			ok(t, errOf(c.Recv(nil, 0, 0)))
			return
		}
		ctx, cancel := context.WithCancel(t.Context())
		post := func() [3]device.Request {
			return [3]device.Request{c.Irecv(nil, 1, 1), c.WithContext(ctx).Irecv(nil, 1, 1), c.Irecv(nil, 1, 1)}
		}
		before := post()
		ok(t, c.Send(nil, 1, 0))
		is(t, errOf(c.Recv(nil, 1, 2)), device.ErrFinalized)
		after := post()
		cancel()
		for _, requests := range [][3]device.Request{before, after} {
			requests[0].Cancel()
			is(t, errOf(requests[0].Wait()), device.ErrCanceled)
			is(t, errOf(requests[1].Wait()), context.Canceled)
			_, done, err := requests[2].Test()
			equal(t, done, true)
			is(t, err, device.ErrFinalized)
		}
	})
}

func TestAContextCancelsHoweverOftenItWasUsedBefore(t *testing.T) {
	everyLayout(t, func(t *testing.T, c *device.Comm) {
		for try := range 1500 {
			ctx, cancel := context.WithCancel(t.Context())
			bound := c.WithContext(ctx)
			for range try % 4 {
				request := bound.Irecv(nil, c.Rank(), 0)
				ok(t, c.Send(nil, c.Rank(), 0))
				ok(t, errOf(request.Wait()))
			}
			first, second := bound.Irecv(nil, c.Rank(), 0), bound.Irecv(nil, c.Rank(), 1)
			ok(t, c.Send(nil, c.Rank(), 0))
			cancel()
			ok(t, errOf(first.Wait()))
			is(t, errOf(second.Wait()), context.Canceled)
		}
	})
}
