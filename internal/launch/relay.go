package launch

import (
	"bytes"
	"errors"
	"io"
	"os"
	"os/exec"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// strayGrace is how long a rank's children may go on writing to its pipes after it has exited.
const strayGrace = time.Second

// relay turns a rank's output into events. Cmd.WaitDelay cannot serve: it drops what the rank
// has written if the reader of our own output is slow.
type relay struct {
	rank    int
	report  func(event)
	pipes   []pipe
	copying sync.WaitGroup
}

type pipe struct{ ours, theirs *os.File }

// attach gives a command that has not started a pipe for each stream.
func (r *relay) attach(cmd *exec.Cmd) (err error) {
	if cmd.Stdout, err = r.open(eventStdout); err == nil {
		cmd.Stderr, err = r.open(eventStderr)
	}
	return err
}

func (r *relay) open(kind eventKind) (*os.File, error) {
	ours, theirs, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	r.pipes = append(r.pipes, pipe{ours, theirs})
	r.copying.Go(func() {
		defer func() { _ = ours.Close() }()
		to := eventWriter{stream{kind, r.rank}, r.report}
		if _, err := io.Copy(to, ours); errors.Is(err, os.ErrDeadlineExceeded) && ours.SetReadDeadline(time.Time{}) == nil {
			unread, _ := unix.IoctlGetInt(int(ours.Fd()), unix.TIOCINQ) // cannot fail on a pipe
			_, _ = io.CopyN(to, ours, int64(unread))
		}
	})
	return theirs, nil
}

// started gives up the ends that the rank now holds.
func (r *relay) started() {
	for _, p := range r.pipes {
		_ = p.theirs.Close()
	}
}

// finish is called when the rank has exited. It returns when all that the rank wrote has been reported.
func (r *relay) finish() {
	for _, p := range r.pipes {
		_ = p.ours.SetReadDeadline(time.Now().Add(strayGrace))
	}
	r.copying.Wait()
}

type eventWriter struct {
	stream
	report func(event)
}

func (w eventWriter) Write(data []byte) (int, error) {
	w.report(event{Kind: w.kind, Rank: w.rank, Data: bytes.Clone(data)})
	return len(data), nil
}
