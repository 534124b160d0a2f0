package main

import (
	"strings"
	"testing"
)

func TestTheBestPeerIsChosenRowByRow(t *testing.T) {
	rows := []*row{
		{Target: 2, Samples: map[string][]float64{ours: {1, 2, 9}, "A 1": {8}, "B 1": {3, 5}, floor: {0.5}}},
		{Target: 10, job: job{Workload: startup}, Samples: map[string][]float64{ours: {1}, "A 1": {8}, "B 1": {9}}},
	}
	if peer, ratio := rows[0].best(); peer != "B 1" || ratio != 2 {
		t.Errorf("got %s at %v", peer, ratio)
	}
	if want := "met: 1 of 2. Geometric mean of the ratios: 4.00; without startup and the TCP streams: 2.00"; !strings.Contains(summary(rows), want) {
		t.Errorf("got %q", summary(rows))
	}
}
