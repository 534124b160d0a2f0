package main

import (
	"slices"
	"testing"

	"github.com/mpiwire/mpiwire/device"
	"github.com/mpiwire/mpiwire/device/devicetest"
)

func TestTheResultEqualsTheSerialOne(t *testing.T) {
	const size, steps = 9, 60
	want := solveSerially(size, steps)
	if centre := want[size*size/2]; centre < 15 || centre > 25 {
		t.Fatalf("the centre of a plate with one edge at 100 should near 20, and is %v", centre)
	}
	for _, ranks := range []int{1, 2, 7} {
		devicetest.Run(t, ranks, func(t *testing.T, c *device.Comm) {
			plate, _, err := solve(c, size, steps)
			if err != nil || c.Rank() == 0 && !slices.Equal(plate, want) {
				t.Fatalf("on %d ranks the plate differs (error: %v)", ranks, err)
			}
		}, devicetest.ShmGroup(2), devicetest.Sync())
	}
}
