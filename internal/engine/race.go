//go:build race

package engine

import (
	"runtime"
	"unsafe"
)

// The race detector sees neither mapped memory nor raw system calls, so it is told that reading
// a frame comes after writing it. Like package syscall, we use one address for all links.
var linkOrder byte

func raceRelease() { runtime.RaceReleaseMerge(unsafe.Pointer(&linkOrder)) }

func raceAcquire() { runtime.RaceAcquire(unsafe.Pointer(&linkOrder)) }
