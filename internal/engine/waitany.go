package engine

import (
	"sync/atomic"
	"unsafe"
)

// A loop of WaitAny over one long slice must not read the whole slice each time. So a scan enrols
// the slice's requests in a set, which queues each as it completes, and later calls try that queue
// first. The caller may change the slice between calls, so an entry counts only if the slice bears
// it out, and no call sleeps without a scan.

const (
	// shortSlice is the length up to which a scan costs less than a set.
	shortSlice = 16
	// handlesPerPoll makes polling for a queued request cost about as much as the scans that it may save.
	handlesPerPoll = 4
)

// waitSet is the requests that were last seen in one slice.
type waitSet struct {
	slice    uintptr // its address, as a name
	members  int
	complete fifo[Request]
	returned uintptr // the entry that was returned last, where a new request is likeliest to be
}

// cursors holds, by a hash of a slice's address, where a request was last found in it. As a slice
// is drained, the search for one then passes each entry once. Any value will do.
var cursors [1 << 10]atomic.Int64

func addressOf[H Handle](handles []H) uintptr {
	return uintptr(unsafe.Pointer(unsafe.SliceData(handles)))
}

// An entry is known by its address, which stays the same when the slice loses its first ones.
func entryAt[H Handle](handles []H, index int) uintptr {
	return addressOf(handles) + uintptr(index)*unsafe.Sizeof(Request{})
}

func indexOf[H Handle](handles []H, entry uintptr) (index int, within bool) {
	i := (entry - addressOf(handles)) / unsafe.Sizeof(Request{})
	return int(i), i < uintptr(len(handles))
}

// anyOf returns a request that is not zero, or nil.
func anyOf[H Handle](handles []H) *request {
	if len(handles) == 0 {
		return nil
	}
	if r := Request(handles[0]).r; r != nil {
		return r
	}
	cursor := &cursors[mix(0, uint64(addressOf(handles)))%uint64(len(cursors))]
	start := min(int(cursor.Load()), len(handles)-1)
	for step := range handles {
		i := start + step
		if i >= len(handles) {
			i -= len(handles)
		}
		if r := Request(handles[i]).r; r != nil {
			if step > 0 {
				cursor.Store(int64(i))
			}
			return r
		}
	}
	return nil
}

// WaitAny collects one request and zeroes its entry. It returns -1 if all are zero.
func WaitAny[H Handle](handles []H) (int, Status, error) {
	sample := anyOf(handles)
	if sample == nil {
		return -1, Status{}, nil
	}
	e := sample.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	e.flushGathered()
	i := pollSet(e, handles, sample)
	for i < 0 {
		if i = scan(e, handles); i < 0 {
			i = awaitAny(e, handles)
		}
	}
	h := Request(handles[i])
	if h.r.engine != e {
		return i, Status{}, errTwoRanks
	}
	handles[i] = H{}
	if !h.live() {
		return i, Status{}, ErrSpent
	}
	if h.r.set != nil {
		h.r.set.returned = entryAt(handles, i)
	}
	e.uncollected--
	st, err := e.collect(h.r)
	return i, st, err
}

// pollSet returns an entry that the slice's set has seen complete, now or after a short while, or -1.
func pollSet[H Handle](e *Engine, handles []H, sample *request) int {
	set := e.waitSets[addressOf(handles)]
	if set == nil {
		if set = sample.set; set == nil || len(handles) <= shortSlice {
			return -1
		}
		delete(e.waitSets, set.slice) // the slice starts somewhere else now
		set.slice = addressOf(handles)
		e.waitSets[set.slice] = set
	}
	if i, within := indexOf(handles, set.returned); within {
		if h := Request(handles[i]); h.r != nil && h.r.engine == e && h.live() {
			e.enrol(h, set, entryAt(handles, i))
		}
	}
	for polls := len(handles) / handlesPerPoll; ; polls-- {
		for !set.complete.empty() {
			h := set.complete.pop()
			if i, within := indexOf(handles, h.r.listed); within && Request(handles[i]) == h {
				return i
			}
		}
		if polls == 0 {
			return -1
		}
		e.epoch++
		e.pollOnce(nil)
		e.mu.breathe()
	}
}

func (e *Engine) enrol(h Request, set *waitSet, entry uintptr) {
	if r := h.r; r.set != set {
		e.leaveSet(r)
		r.set = set
		set.members++
	}
	if h.r.listed = entry; h.r.holds == 0 {
		set.complete.push(h)
	}
}

func (e *Engine) leaveSet(r *request) {
	if set := r.set; set != nil {
		r.set = nil
		if set.members--; set.members == 0 && e.waitSets[set.slice] == set {
			delete(e.waitSets, set.slice)
		}
	}
}

// scan returns the first entry that need not be waited for, or -1. It enrols those of a long slice.
func scan[H Handle](e *Engine, handles []H) int {
	first, set := -1, e.waitSets[addressOf(handles)]
	for i, handle := range handles {
		h := Request(handle)
		if h.r == nil {
			continue
		}
		usable := h.r.engine == e && h.live()
		if first < 0 && (!usable || h.r.holds == 0) {
			first = i
		}
		if usable && len(handles) > shortSlice {
			if set == nil {
				set = &waitSet{slice: addressOf(handles)}
				e.waitSets[set.slice] = set
			}
			e.enrol(h, set, entryAt(handles, i))
		}
	}
	return first
}

// awaitAny sleeps until an entry is complete, and returns it.
func awaitAny[H Handle](e *Engine, handles []H) int {
	w := e.newWaiter("WaitAny")
	for _, h := range handles {
		if r := Request(h).r; r != nil {
			w.watch(r)
		}
	}
	w.pending, w.source = 1, nil
	e.await(w)
	first := -1
	for i, h := range handles {
		if r := Request(h).r; r != nil {
			if r.waiter = nil; first < 0 && r.holds == 0 {
				first = i
			}
		}
	}
	return first
}
