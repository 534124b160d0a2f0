package device_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/mpiwire/mpiwire/device"
)

// A wake-up can be lost only as its receiver goes from spinning to sleep, so the replies
// come after delays that sweep across that moment. A lost one ends as a deadlock.
func TestNoWakeUpIsLost(t *testing.T) {
	everyLayout(t, func(t *testing.T, c *device.Comm) {
		random := rand.New(rand.NewPCG(1, uint64(c.Rank())))
		next, previous := (c.Rank()+1)%c.Size(), (c.Rank()+c.Size()-1)%c.Size()
		for lap := range 300 {
			size := []int{8, 2 * kib, 250 * kib}[lap%3]
			in := make([]byte, size)
			receive := c.Irecv(in, previous, 0)
			if c.Rank() == 0 {
				ok(t, c.Send(pattern(lap, size), next, 0))
			}
			if lap%2 == 0 {
				<-receive.Done()
			}
			st, err := receive.Wait()
			side{T: t, peer: previous}.verify(st, err, in, lap, size)
			for end := time.Now().Add(time.Duration(random.Int64N(int64(1500 * time.Microsecond)))); time.Now().Before(end); {
			}
			if c.Rank() != 0 {
				ok(t, c.Send(in, next, 0))
			}
		}
	})
}
