//go:build !amd64 || race || purego

package cpu

import "sync/atomic"

// Pause tells the processor that the caller is spinning.
func Pause() {}

// Own starts fetching the cache lines of p[:n] for writing.
func Own(_ *byte, _ int) {}

// Publish stores v after every earlier store.
func Publish(p *uint32, v uint32) { atomic.StoreUint32(p, v) }

// Fence orders an earlier Publish before a later atomic load.
// Go's atomics are sequentially consistent, so here they are in order already.
func Fence(_ *atomic.Uint32) {}

// Linger is a hint to wait for about that many cycles.
func Linger(int) {}

// HasChiplets reports whether Stream can be worth using.
func HasChiplets() bool { return false }

// Copy is copy.
func Copy(dst, src []byte) int { return copy(dst, src) }

// Stream is copy.
func Stream(dst, src []byte) { copy(dst, src) }

// TimedLoad loads a word. Without HasChiplets, nobody needs the time.
func TimedLoad(word *atomic.Uint32) (value, cycles uint32) { return word.Load(), 0 }

// AddFloats leaves every element to its caller.
func AddFloats(_, _, _ []float64) int { return 0 }
