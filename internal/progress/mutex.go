package progress

import (
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/mpiwire/mpiwire/internal/cpu"
)

// mutex suits a lock that one goroutine nearly always has to itself, and never holds across a
// blocking call. Unlock is a plain store, and the holder can see that others wait.
// Of those, one spins and the rest sleep.
type mutex struct {
	held    uint32
	waiting atomic.Int32
	queue   sync.Mutex
}

func (m *mutex) Lock() {
	if !atomic.CompareAndSwapUint32(&m.held, 0, 1) {
		m.wait()
	}
}

func (m *mutex) Unlock() { cpu.Publish(&m.held, 0) }

func (m *mutex) wait() {
	const spins = 100
	m.waiting.Add(1)
	m.queue.Lock()
	for try := 0; atomic.LoadUint32(&m.held) != 0 || !atomic.CompareAndSwapUint32(&m.held, 0, 1); try++ {
		if try < spins {
			cpu.Pause()
		} else {
			runtime.Gosched() // the holder may be waiting for this P, or this processor
			cpu.Yield()
		}
	}
	m.queue.Unlock()
	m.waiting.Add(-1)
}

// breathe lets the goroutines that wait for the lock have it, if there are any.
func (m *mutex) breathe() {
	if m.waiting.Load() > 0 {
		m.Unlock()
		runtime.Gosched()
		m.Lock()
	}
}
