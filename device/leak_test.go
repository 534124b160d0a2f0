package device_test

import (
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/mpiwire/mpiwire/device"
	"github.com/mpiwire/mpiwire/internal/traffic"
)

type resources struct{ goroutines, descriptors, segments int }

func count(t *testing.T) resources {
	descriptors, err := os.ReadDir("/proc/self/fd")
	ok(t, err)
	maps, err := os.ReadFile("/proc/self/maps")
	ok(t, err)
	return resources{runtime.NumGoroutine(), len(descriptors), strings.Count(string(maps), "memfd:mpiwire")}
}

func TestConformanceNothingIsLeftAfterFinalize(t *testing.T) {
	before := count(t)
	everyLayout(t, func(t *testing.T, c *device.Comm) {
		ok(t, traffic.Plan{Messages: 40, MaxSize: 2 * mib}.Run(c))
		c.WithContext(t.Context()).Irecv(nil, device.AnySource, 0)
	})
	after := count(t)
	equal(t, [2]int{after.descriptors, after.segments}, [2]int{before.descriptors, 0})
	// A goroutine that has said it is done may still be on its way out.
	for deadline := time.Now().Add(10 * time.Second); runtime.NumGoroutine() > before.goroutines; runtime.Gosched() {
		if time.Now().After(deadline) {
			stacks := make([]byte, mib)
			t.Fatalf("goroutines are left:\n%s", stacks[:runtime.Stack(stacks, true)])
		}
	}
}
