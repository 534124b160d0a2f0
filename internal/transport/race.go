//go:build race

package transport

import (
	"runtime"
	"unsafe"
)

// The race detector sees neither mapped memory nor raw system calls, so it is told that reading
// a frame comes after writing it. Like package syscall, we use one address for all links.
var linkOrder byte

// RaceRelease comes before each write to a link.
func RaceRelease() { runtime.RaceReleaseMerge(unsafe.Pointer(&linkOrder)) }

// RaceAcquire comes after each frame's arrival.
func RaceAcquire() { runtime.RaceAcquire(unsafe.Pointer(&linkOrder)) }
