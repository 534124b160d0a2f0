//go:build !race

package transport

// RaceRelease is for the race detector.
func RaceRelease() {}

// RaceAcquire is for the race detector.
func RaceAcquire() {}
