//go:build !race

package engine

func raceRelease() {}

func raceAcquire() {}
