package member

import (
	"io"
	"testing"
	"testing/synctest"
)

// Otherwise Finalize could return, with no error, before the engine has heard of the death.
func TestTheBarrierWaitsForADeathThatIsBeingTold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		told := make(chan struct{})
		c := New(Config{Size: 2, Died: func(int, error) { <-told }, Alone: func() {}})
		defer c.Close()
		go c.lost(1, io.EOF)
		synctest.Wait()
		passed := make(chan struct{})
		go func() { c.Barrier(); close(passed) }()
		synctest.Wait()
		select {
		case <-passed:
			t.Error("the barrier was released first")
		default:
		}
		close(told)
		<-passed
	})
}
