//go:build !race && !purego

package cpu

import (
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/cpu"
)

// Pause tells the processor that the caller is spinning.
func Pause()

// Own starts fetching the cache lines of p[:n] for writing.
//
//go:noescape
func Own(p *byte, n int)

// Publish stores v after every earlier store. x86 keeps stores in order and so does the
// compiler, so a plain store does it, and reaches its line together with the payload.
func Publish(p *uint32, v uint32) { *p = v }

// Fence orders an earlier Publish before a later atomic load. scratch is any private word.
func Fence(scratch *atomic.Uint32) { scratch.Add(0) }

// Linger takes about that many cycles, at least one. Pause is too coarse for some waits.
func Linger(cycles int)

// HasChiplets reports whether cores may sit behind different caches that are slower to reach
// than memory is. That is so on AMD's processors.
func HasChiplets() bool { return chiplets }

var (
	vendor, signature = identify()

	chiplets = vendor == 0x68747541 && cpu.X86.HasAVX2 // "Auth"
	// Go uses REP MOVS on Intel's processors alone. On AMD's it moves a message 5 to 30%
	// faster from family 26, Zen 5; on earlier ones, some alignments make it crawl.
	fastStrings = chiplets && cpu.X86.HasERMS && signature>>8&0xf+signature>>20&0xff >= 26
)

func identify() (vendor, signature uint32)

// Up to longCopy bytes, REP MOVS takes longer to start than it saves.
const longCopy = 8 << 10

// Copy is copy, for slices that may be long and do not overlap.
// REP MOVS stores in any order, but all before a later Publish.
func Copy(dst, src []byte) int {
	if n := min(len(dst), len(src)); n > longCopy && fastStrings && !justAhead(&dst[0], &src[0]) {
		moveString(&dst[0], &src[0], n)
		return n
	}
	return copy(dst, src)
}

// justAhead reports whether dst lies a few bytes past src within its page, where REP MOVS crawls.
func justAhead(dst, src *byte) bool {
	return (uintptr(unsafe.Pointer(dst))-uintptr(unsafe.Pointer(src))-1)%4096 < 31
}

//go:noescape
func moveString(dst, src *byte, n int)

// Stream is copy, to memory rather than to the cache. dst must start a cache line, and
// HasChiplets must be true. It orders its stores before later ones.
func Stream(dst, src []byte) {
	lines := len(src) &^ 63
	if lines > 0 {
		stream(&dst[:lines][0], &src[0], lines)
	}
	copy(dst[lines:], src[lines:])
}

//go:noescape
func stream(dst, src *byte, n int)

// TimedLoad loads a word, and returns how many cycles of the time-stamp counter that took.
//
//go:noescape
func TimedLoad(word *atomic.Uint32) (value, cycles uint32)

// AddFloats sets dst[i] to a[i]+b[i] for as many leading elements as it can do fast, and returns how many.
func AddFloats(dst, a, b []float64) int {
	n := min(len(dst), len(a), len(b)) &^ 7
	if n == 0 || !cpu.X86.HasAVX {
		return 0
	}
	addFloats(&dst[0], &a[0], &b[0], n)
	return n
}

//go:noescape
func addFloats(dst, a, b *float64, n int)
