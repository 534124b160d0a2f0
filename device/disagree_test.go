package device_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/mpiwire/mpiwire/device"
	"github.com/mpiwire/mpiwire/device/devicetest"
)

// planned is one collective call.
type planned struct {
	name         string
	root, length int
	op           device.Op
	floats       bool
}

var collectiveNames = []string{"Barrier", "Bcast", "BcastValue", "Reduce", "Allreduce", "Gather", "Scatter", "Allgather", "Alltoall", "Split"}

func randomCall(rng *rand.Rand, ranks int) planned {
	return planned{
		name: collectiveNames[rng.IntN(len(collectiveNames))], root: rng.IntN(ranks),
		length: []int{0, 1, 1, 5, 300, 2500, 40_000}[rng.IntN(7)], op: device.Sum + device.Op(2*rng.IntN(2)), floats: rng.IntN(2) == 0,
	}
}

// withMistake returns the calls of a rank that differs once.
func withMistake(rng *rand.Rand, calls []planned, ranks int) []planned {
	calls, at := slices.Clone(calls), rng.IntN(len(calls))
	switch call := &calls[at]; rng.IntN(6) {
	case 0:
		call.name = randomCall(rng, ranks).name
	case 1:
		call.root = (call.root + 1 + rng.IntN(ranks-1)) % ranks
	case 2:
		call.floats = !call.floats
	case 3:
		call.op = device.Max
	case 4:
		call.length = randomCall(rng, ranks).length + 1
	default:
		return slices.Delete(calls, at, at+1)
	}
	return calls
}

// agreed is what the ranks must have in common for a call.
func (p planned) agreed() planned {
	if !slices.Contains([]string{"Bcast", "BcastValue", "Reduce", "Gather", "Scatter"}, p.name) {
		p.root = 0
	}
	if !strings.HasSuffix(p.name, "educe") {
		p.op = 0
		if p.name != "Bcast" {
			p.length = 0
		}
	}
	if strings.HasPrefix(p.name, "B") || p.name == "Split" {
		p.floats = false
	}
	return p
}

// perform makes a rank's call with that number, whose data is unlike any other call's. It returns an
// error that is not ErrInvalid if the result is not made of the same call of every rank that it depends on.
func perform[T int64 | float64](c *device.Comm, plans [][]planned, number int) error {
	me, call := c.Rank(), plans[c.Rank()][number]
	var strangers error
	input := func(from, to int) []T {
		if number >= len(plans[from]) || plans[from][number].agreed() != call.agreed() {
			strangers = fmt.Errorf("a result holds a part of rank %d, which has made another call", from)
			return make([]T, call.length)
		}
		data := make([]T, plans[from][number].length)
		for i := range data {
			data[i] = T(1000*number + 100*from + 10*to + i%7)
		}
		return data
	}
	ofAll := func(to int) (parts [][]T) {
		for from := range c.Size() {
			parts = append(parts, input(from, to))
		}
		return parts
	}
	var forEach [][]T
	for to := range c.Size() {
		forEach = append(forEach, input(me, to))
	}
	got, want, err := input(me, 0), []T(nil), error(nil)
	switch call.name {
	case "Barrier":
		got, _, err = nil, ofAll(0), c.Barrier()
	case "Split":
		got, _, err = nil, ofAll(0), errOf(c.Split(me%2, 0))
	case "Bcast":
		want, err = input(call.root, 0), c.Bcast(device.Bytes(got), call.root)
	case "BcastValue":
		want, err = input(call.root, 0), c.BcastValue(&got, call.root)
	case "Scatter":
		got, err = device.Scatter(c, nil, forEach, call.root)
		want = input(call.root, me)
	case "Allgather":
		got, _, err = device.Allgather(c, nil, got)
		want = slices.Concat(ofAll(0)...)
	case "Alltoall":
		got, _, err = device.Alltoall(c, nil, forEach)
		want = slices.Concat(ofAll(me)...)
	case "Gather":
		if got, _, err = device.Gather(c, nil, got, call.root); me == call.root {
			want = slices.Concat(ofAll(0)...)
		}
	default:
		if call.name == "Allreduce" {
			err = device.Allreduce(c, got, got, call.op)
		} else if err = device.Reduce(c, got, got, call.op, call.root); me != call.root {
			return err
		}
		want = fold(ofAll(0), call.op)
	}
	if err == nil && strangers == nil && !slices.Equal(got, want) {
		return errors.New("the result is wrong")
	}
	if err == nil {
		return strangers
	}
	return err
}

func fold[T int64 | float64](parts [][]T, op device.Op) []T {
	result := parts[0]
	for _, part := range parts[1:] {
		for i, x := range part {
			switch op {
			case device.Sum:
				result[i] += x
			case device.Min:
				result[i] = min(result[i], x)
			default:
				result[i] = max(result[i], x)
			}
		}
	}
	return result
}

func TestOneRankThatDiffersOnceNeverCausesAWrongResult(t *testing.T) {
	const jobs, sequences = 12, 25
	for job := range uint64(jobs) {
		ranks := 2 + int(job)%6
		group := []int{ranks, 1, 2}[job/2%3]
		t.Run(fmt.Sprintf("seed %d, %d ranks in groups of %d", job, ranks, group), func(t *testing.T) {
			t.Parallel()
			devicetest.Run(t, ranks, func(t *testing.T, world *device.Comm) {
				for sequence := range uint64(sequences) {
					runSequence(t, world, rand.New(rand.NewPCG(job, sequence)))
				}
			}, devicetest.ShmGroup(group), patient)
		})
	}
}

func runSequence(t *testing.T, world *device.Comm, rng *rand.Rand) {
	calls := make([]planned, 1+rng.IntN(8))
	for i := range calls {
		// A call that is left out among equal ones is the hardest to see.
		if calls[i] = randomCall(rng, world.Size()); i > 0 && rng.IntN(3) == 0 {
			calls[i] = calls[i-1]
		}
	}
	plans, odd := slices.Repeat([][]planned{calls}, world.Size()), rng.IntN(world.Size())
	plans[odd] = withMistake(rng, calls, world.Size())
	differs := !slices.EqualFunc(calls, plans[odd], func(a, b planned) bool { return a.agreed() == b.agreed() })
	c, err := world.Dup()
	ok(t, err)
	for number, call := range plans[c.Rank()] {
		if call.floats && call.name != "Bcast" { // which knows only bytes
			err = perform[float64](c, plans, number)
		} else {
			err = perform[int64](c, plans, number)
		}
		if err != nil {
			break
		}
	}
	// BcastValue's types may differ, until one does not fit.
	misfit := err != nil && strings.Contains(err.Error(), "is not a value that fits")
	if err != nil && (!errors.Is(err, device.ErrInvalid) || !differs && !misfit) {
		t.Fatalf("%v\nin %+v,\nwhere rank %d calls %+v", err, calls, odd, plans[odd])
	}
	if err != nil && !misfit && !regexp.MustCompile(`rank \d+ has called \w+.*, and rank \d+ has`).MatchString(err.Error()) {
		t.Fatalf("the error does not name two ranks and their calls: %v", err)
	}
	// A rank that has left its last call out does not join it any more.
	if len(plans[c.Rank()]) < len(calls) {
		c.Free()
	}
	ok(t, world.Barrier())
	_ = c.Bcast(nil, -1) // ends them, so that Finalize reports no call that only sent
	ok(t, world.Barrier())
}

func TestABcastWithTwoRootsSpoilsNoLaterOne(t *testing.T) {
	onBothTransports(t, 2, func(t *testing.T, c *device.Comm) {
		value := []int{c.Rank()}
		_ = c.Bcast(device.Bytes(value), c.Rank())
		value[0] = 7
		if err := c.Bcast(device.Bytes(value), 0); c.Rank() == 1 {
			is(t, err, device.ErrInvalid)
			contains(t, err, "rank 0 has called Bcast with root 0 (8 bytes)")
			contains(t, err, "rank 1 has called Bcast with root 1 (8 bytes)")
		}
		is(t, c.Barrier(), device.ErrInvalid)
	})
}

func TestARootThatIsFarAheadIsStillNamed(t *testing.T) {
	onBothTransports(t, 2, func(t *testing.T, c *device.Comm) {
		if c.Rank() == 0 {
			for length := range 200 {
				ok(t, c.Bcast(make([]byte, length), 0))
			}
			ok(t, c.Send(nil, 1, 0))
		} else {
			ok(t, errOf(c.Recv(nil, 0, 0)))
		}
		err := c.Barrier()
		is(t, err, device.ErrInvalid)
		contains(t, err, "have made different calls")
	})
}

func TestElementsOfOneSizeDifferByTheirLayout(t *testing.T) {
	type (
		counted struct {
			N int64
			X float32
		}
		measured struct {
			N float64
			X float32
		}
		renamed struct {
			Count  int64
			Weight float32
		}
	)
	onBothTransports(t, 2, func(t *testing.T, c *device.Comm) {
		if c.Rank() == 0 {
			_, _, err := device.Allgather(c, nil, []counted{{1, 2}})
			ok(t, err)
			_, _, err = device.Allgather(c, nil, []counted{{1, 2}})
			is(t, err, device.ErrInvalid)
			return
		}
		all, _, err := device.Allgather(c, nil, []renamed{{3, 4}})
		ok(t, err)
		same(t, all, []renamed{{1, 2}, {3, 4}})
		_, _, err = device.Allgather(c, nil, []measured{{1, 2}})
		is(t, err, device.ErrInvalid)
		contains(t, err, "device_test.counted = {int64, float32}")
		contains(t, err, "device_test.measured = {float64, float32}")
	})
}
