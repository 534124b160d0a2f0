package launch

import (
	"fmt"
	"testing"
)

func TestJobsTakeFreeAndIdleCoresFirst(t *testing.T) {
	seats := map[[2]int]bool{}
	claim := func(cpu, seat int) bool {
		free := !seats[[2]int{cpu, seat}]
		seats[[2]int{cpu, seat}] = true
		return free
	}
	for _, want := range []string{"[1 1500]", "[4000 0]", "[1 1500]"} {
		if got := pickCores(2, []int{0, 1, 1500, 4000}, map[int]int{0: 2}, claim); fmt.Sprint(got) != want {
			t.Errorf("got %v, want %s", got, want)
		}
	}
}
