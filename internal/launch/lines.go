package launch

import (
	"bytes"
	"io"
	"sync"
	"time"
)

const (
	// partialWait is how long the start of a line waits for its end. A prompt or a progress bar has none.
	partialWait = 40 * time.Millisecond
	// A C program's stdio writes whole blocks, which end anywhere in a line. The rest of that gets longer.
	stdioBlock, blockWait = 4 << 10, time.Second
	// maxLine is the most that is held.
	maxLine = 1 << 20
)

// lineJoiner passes on whole lines where it can, so that those of different ranks do not mix.
type lineJoiner struct {
	to      io.Writer
	pending func() bool // more has been written, and will come in a moment

	mu    sync.Mutex
	held  []byte
	due   time.Time // of held
	timer *time.Timer
}

func newLineJoiner(to io.Writer, pending func() bool) *lineJoiner {
	j := &lineJoiner{to: to, pending: pending}
	j.timer = time.AfterFunc(time.Hour, j.expire)
	return j
}

func (j *lineJoiner) Write(data []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	end := bytes.LastIndexByte(data, '\n') + 1
	if len(j.held)+len(data)-end > maxLine {
		end = len(data)
	}
	if end > 0 {
		j.held = append(j.held, data[:end]...)
		j.release()
	}
	wait, isNew := partialWait, len(j.held) == 0
	if len(data)%stdioBlock == 0 {
		wait, isNew = blockWait, true
	}
	if j.held = append(j.held, data[end:]...); len(j.held) > 0 && (isNew || time.Until(j.due) > wait) {
		j.due = time.Now().Add(wait)
		j.timer.Reset(wait)
	}
	return len(data), nil
}

func (j *lineJoiner) expire() {
	j.mu.Lock()
	defer j.mu.Unlock()
	switch {
	case time.Now().Before(j.due):
	case j.pending():
		j.timer.Reset(time.Millisecond)
	default:
		j.release()
	}
}

func (j *lineJoiner) flush() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.timer.Stop()
	j.release()
}

func (j *lineJoiner) release() {
	if len(j.held) > 0 {
		_, _ = j.to.Write(j.held) // an eventWriter does not fail
		j.held = j.held[:0]
	}
}
