//go:build !race && !purego

package cpu

import "sync/atomic"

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
