package main

import (
	"reflect"
	"testing"
)

func TestOnlyRoundsOfOnePlacementAreCompared(t *testing.T) {
	// The machine moves during the third round. Each time is a multiple of the distance.
	line, results := 30.0, 0
	taking := func(name string, factor float64) runner {
		return runner{name, func([]*row) ([]float64, error) {
			time := factor * line
			if results++; results == 3 {
				line = 160
			}
			return []float64{time}, nil
		}}
	}
	probes := 0
	p, err := runRounds(nil, []runner{taking(ours, 1), taking("peer", 2), taking("slow", 100)}, 2, func() float64 {
		if probes++; probes == 50 { // and comes back much later
			line = 30
		}
		return line
	})
	want := []*placement{
		{160, map[string][][]float64{ours: {{160}, {160}}, "peer": {{320}, {320}}, "slow": {{16000}}}},
		{30, map[string][][]float64{ours: {{30}, {30}}, "peer": {{60}, {60}}, "slow": {{3000}}}},
	}
	if err != nil || !reflect.DeepEqual(p, want) {
		t.Fatalf("got %v, %v; want %v", p, err, want)
	}
}
