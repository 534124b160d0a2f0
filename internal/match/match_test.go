package match

import (
	"math/rand/v2"
	"slices"
	"testing"
)

type item struct{ entry Entry[item] }

func fits(message, pattern Key) bool {
	return message.Context() == pattern.Context() &&
		(pattern.Wild&AnySource != 0 || message.Source == pattern.Source) &&
		(pattern.Wild&AnyTag != 0 || message.Tag() == pattern.Tag())
}

func TestQueuesAgreeWithALinearList(t *testing.T) {
	for seed := range uint64(60) {
		rng := rand.New(rand.NewPCG(seed, 0))
		tags, stride := 1+rng.IntN(200), uint64(1)<<rng.IntN(20)
		message := func() Key {
			return Key{Label: rng.Uint64N(2)<<TagBits | uint64(rng.IntN(tags))*stride, Source: rng.Int32N(4)}
		}
		pattern := func() Key { return message().Widen(Wild(rng.IntN(wilds)) * Wild(rng.IntN(4)/3)) }
		var receives Receives[item]
		var messages Messages[item]
		exercise(t, rng, &receives.queue, receives.Find, pattern, message, func(held, asked Key) bool { return fits(asked, held) })
		exercise(t, rng, &messages.queue, messages.Find, message, pattern, fits)
	}
}

func exercise(t *testing.T, rng *rand.Rand, q *queue[item], find func(Key) *Entry[item], held, asked func() Key, match func(held, asked Key) bool) {
	var list, spare []*item
	for step := range 3000 {
		i := -1
		switch filling := step/500%2 == 0; {
		case len(list) == 0 || rng.IntN(10) < 2 || filling && rng.IntN(2) == 0:
			it := new(item)
			if len(spare) > 0 {
				it, spare = spare[0], spare[1:]
			}
			it.entry.Key, it.entry.Owner = held(), it
			q.Push(&it.entry)
			list = append(list, it)
		case rng.IntN(4) == 0:
			i = rng.IntN(len(list))
		default:
			key := asked()
			i = slices.IndexFunc(list, func(it *item) bool { return match(it.entry.Key, key) })
			if got := find(key); i < 0 && got != nil || i >= 0 && got != &list[i].entry {
				t.Fatalf("step %d: %+v should find entry %d of %d", step, key, i, len(list))
			}
		}
		if i >= 0 {
			q.Remove(&list[i].entry)
			spare, list = append(spare, list[i]), slices.Delete(list, i, i+1)
		}
	}
	if !slices.Equal(slices.Collect(q.All()), list) {
		t.Fatal("the queue's order differs from the list's")
	}
}

func TestRegularTagsSpreadOverTheBuckets(t *testing.T) {
	for shift := range 18 {
		var q Receives[item]
		for tag := range uint64(4000) {
			q.Push(&Entry[item]{Key: Key{Label: tag << shift}})
		}
		q.index(0)
		for _, e := range q.tables[0].buckets {
			for length := 0; e != nil; e, length = e.exact.sibling, length+1 {
				if length > 12 {
					t.Fatalf("tags %d apart pile up in one bucket", 1<<shift)
				}
			}
		}
	}
}
