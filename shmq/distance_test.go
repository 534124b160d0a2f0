package shmq

import "testing"

func TestDistanceFollowsTheLoadsButNotAStrayOne(t *testing.T) {
	const near, far = farCycles / 2, 2 * farCycles
	var d distance
	for _, phase := range []struct {
		name   string
		cycles []uint32
		far    bool
	}{
		{"near, with an interrupt now and then", []uint32{far, near, near, near, near, near}, false},
		{"far, with some lines fetched ahead", []uint32{far, near, near}, true},
		{"near again", []uint32{near}, false},
	} {
		for i := range 200 {
			if d.vote(phase.cycles[i%len(phase.cycles)]); i >= 2*maxVotes && d.far != phase.far {
				t.Fatalf("%s: far is %v after %d loads", phase.name, d.far, i+1)
			}
		}
	}
}
