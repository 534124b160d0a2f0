package engine

// A loop of WaitAny over one long slice must not read the whole slice each time. So a scan tells each
// request its index, such a request is queued in e.finished when it completes, and later calls try
// that queue first. An entry counts only if the caller's slice bears it out.

// handlesPerPoll makes polling for a queued request cost no more than the scan that it may save.
const handlesPerPoll = 32

// WaitAny collects one request and zeroes its entry. It returns -1 if all are zero.
func WaitAny[H Handle](handles []H) (int, Status, error) {
	e := engineOf(handles)
	if e == nil {
		return -1, Status{}, nil
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.flushGathered()
	for polls := len(handles) / handlesPerPoll; polls > 0 && e.finished.empty(); polls-- {
		e.pollOnce(nil)
	}
	i := nextFinished(e, handles)
	if i < 0 {
		for i = scan(e, handles); i < 0; i = scan(e, handles) {
			awaitAny(e, handles)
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
	e.uncollected--
	st, err := e.collect(h.r)
	return i, st, err
}

func nextFinished[H Handle](e *Engine, handles []H) int {
	for !e.finished.empty() {
		h := e.finished.pop()
		if i := h.r.index - 1; uint(i) < uint(len(handles)) && Request(handles[i]) == h {
			return i
		}
	}
	return -1
}

// scan returns the first entry that need not be waited for, or -1, and queues the other complete ones.
func scan[H Handle](e *Engine, handles []H) int {
	first := -1
	for i, handle := range handles {
		h := Request(handle)
		if h.r == nil {
			continue
		}
		usable := h.r.engine == e && h.live()
		if usable {
			h.r.index = i + 1
		}
		switch {
		case usable && h.r.holds > 0:
		case first < 0:
			first = i
		case usable:
			e.finished.push(h)
		}
	}
	return first
}

func awaitAny[H Handle](e *Engine, handles []H) {
	w := e.newWaiter("WaitAny")
	for _, h := range handles {
		if r := Request(h).r; r != nil {
			w.watch(r)
		}
	}
	w.pending, w.source = 1, nil
	e.await(w)
	for _, h := range handles {
		if r := Request(h).r; r != nil {
			r.waiter = nil
		}
	}
}
