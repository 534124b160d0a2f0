package progress

import (
	"math/bits"
	"sync/atomic"
	"unsafe"

	"github.com/mpiwire/mpiwire/internal/proto"
)

// A loop of WaitAny over one long slice must not read the whole slice each time. So a scan enrols
// the slice's requests in a set, which lists each as it completes, and later calls try that list
// first. The caller may change the slice between calls, so an entry counts only if the slice bears
// it out, and no call sleeps without a scan.

const (
	// shortSlice is the length up to which a scan costs less than a set.
	shortSlice = 16
	// handlesPerPoll makes polling for a listed request cost about as much as the scans that it may save.
	handlesPerPoll = 4
)

// waitSet is the requests that were last seen in one slice.
type waitSet struct {
	slice    uintptr // its address, as a name
	members  int
	complete []Request // oldest first
	next     int       // how many of those have been tried
	returned uintptr   // the entry that was returned last, where a new request is likeliest to be
}

// cursors holds, by a hash of a slice's address, where a request was last found in it. As a slice
// is drained, the search for one then passes each entry once. Any value will do.
var cursors [1 << 10]atomic.Int64

func addressOf(handles []Request) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(handles))) }

// An entry is known by its address, which stays the same when the slice loses its first ones.
func entryAt(handles []Request, index int) uintptr {
	return addressOf(handles) + uintptr(index)*unsafe.Sizeof(Request{})
}

func indexOf(handles []Request, entry uintptr) (index int, within bool) {
	i := (entry - addressOf(handles)) / unsafe.Sizeof(Request{})
	return int(i), i < uintptr(len(handles))
}

// anyOf returns a handle that is not zero, if there is one.
func anyOf(handles []Request) Request {
	if len(handles) == 0 {
		return Request{}
	}
	if handles[0].engine != nil {
		return handles[0]
	}
	hash, _ := bits.Mul64(uint64(addressOf(handles)), 0x9e3779b97f4a7c15)
	cursor := &cursors[hash%uint64(len(cursors))]
	start := min(int(cursor.Load()), len(handles)-1)
	for step := range handles {
		i := start + step
		if i >= len(handles) {
			i -= len(handles)
		}
		if handles[i].engine != nil {
			if step > 0 {
				cursor.Store(int64(i))
			}
			return handles[i]
		}
	}
	return Request{}
}

// WaitAny collects one request and zeroes its entry. It returns -1 if all are zero.
func WaitAny(handles []Request) (int, proto.Status, error) {
	sample := anyOf(handles)
	e := sample.engine
	if e == nil {
		return -1, proto.Status{}, nil
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.beginCall()
	i := e.pollSet(handles, sample, len(handles)/handlesPerPoll)
	for i < 0 {
		if i = e.scan(handles); i < 0 {
			i = e.awaitAny(handles)
		}
	}
	st, err := e.collectEntry(handles, i)
	return i, st, err
}

// TestAny is WaitAny if that would not wait, and otherwise returns -1 and false.
func TestAny(handles []Request) (int, proto.Status, bool, error) {
	sample := anyOf(handles)
	e := sample.engine
	if e == nil {
		return -1, proto.Status{}, true, nil
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.beginCall()
	i := e.pollSet(handles, sample, 1)
	if i < 0 {
		e.pollOnce(anyRank)
		if i = e.scan(handles); i < 0 {
			return -1, proto.Status{}, false, nil
		}
	}
	st, err := e.collectEntry(handles, i)
	return i, st, true, err
}

func (e *Engine) collectEntry(handles []Request, i int) (proto.Status, error) {
	h := handles[i]
	if h.engine != e {
		return proto.Status{}, errTwoRanks
	}
	if handles[i] = (Request{}); !h.live() {
		return proto.Status{}, ErrSpent
	}
	if set := setOf(h); set != nil {
		set.returned = entryAt(handles, i)
	}
	e.uncollected--
	return e.collect(h.r)
}

func setOf(h Request) *waitSet {
	if w, watched := h.r.Watcher.(*watch); watched {
		return w.set
	}
	return nil
}

// pollSet returns an entry that the slice's set has seen complete, now or within that many polls, or -1.
func (e *Engine) pollSet(handles []Request, sample Request, polls int) int {
	if len(handles) <= shortSlice {
		return -1
	}
	set := e.waitSets[addressOf(handles)]
	if set == nil {
		if set = setOf(sample); set == nil {
			return -1
		}
		delete(e.waitSets, set.slice) // the slice starts somewhere else now
		set.slice = addressOf(handles)
		e.waitSets[set.slice] = set
	}
	if i, within := indexOf(handles, set.returned); within && handles[i].engine == e && handles[i].live() {
		e.enrol(handles[i], set, set.returned)
	}
	for ; ; polls-- {
		for set.next < len(set.complete) {
			h := set.complete[set.next]
			if set.next++; set.next > len(set.complete)/2 {
				set.complete, set.next = set.complete[:copy(set.complete, set.complete[set.next:])], 0
			}
			if h.live() {
				if i, within := indexOf(handles, h.r.Watcher.(*watch).listed); within && handles[i] == h {
					return i
				}
			}
		}
		if polls == 0 {
			return -1
		}
		e.pollOnce(anyRank)
		e.mu.breathe()
	}
}

func (e *Engine) enrol(h Request, set *waitSet, entry uintptr) {
	w := e.watchOf(h.r)
	if w.set != set {
		e.leaveSet(w)
		w.set = set
		set.members++
	}
	if w.listed = entry; h.r.Complete() {
		set.complete = append(set.complete, h)
	}
}

func (e *Engine) leaveSet(w *watch) {
	if set := w.set; set != nil {
		w.set = nil
		if set.members--; set.members == 0 && e.waitSets[set.slice] == set {
			delete(e.waitSets, set.slice)
			e.spareSet = set
		}
	}
}

// scan returns the first entry that need not be waited for, or -1. It enrols those of a long slice.
func (e *Engine) scan(handles []Request) int {
	first, set := -1, (*waitSet)(nil)
	for i, h := range handles {
		if h.engine == nil {
			continue
		}
		usable := h.engine == e && h.live()
		if first < 0 && (!usable || h.r.Complete()) {
			first = i
		}
		if usable && len(handles) > shortSlice {
			if set == nil {
				set = e.setFor(handles)
			}
			e.enrol(h, set, entryAt(handles, i))
		}
	}
	return first
}

func (e *Engine) setFor(handles []Request) *waitSet {
	set := e.waitSets[addressOf(handles)]
	if set == nil {
		if set, e.spareSet = e.spareSet, nil; set == nil {
			set = new(waitSet)
		}
		*set = waitSet{slice: addressOf(handles), complete: set.complete[:0]}
		e.waitSets[set.slice] = set
	}
	return set
}

// awaitAny waits until an entry is complete, and returns it.
func (e *Engine) awaitAny(handles []Request) int {
	w := e.newWaiter("WaitAny", anyOf(handles).r, anyRank)
	for _, h := range handles {
		if h.engine != nil {
			watch := e.watchOf(h.r)
			watch.waiter, w.hasDeadline = w, w.hasDeadline || watch.scope != nil
		}
	}
	e.await(w)
	first := -1
	for i, h := range handles {
		if h.engine != nil {
			if e.watchOf(h.r).waiter = nil; first < 0 && h.r.Complete() {
				first = i
			}
		}
	}
	return first
}
