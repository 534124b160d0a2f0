package launch

import (
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// strayGrace is how long a rank's children may go on writing to its pipes after it has exited.
const strayGrace = time.Second

// relay turns a rank's output into events. Cmd.WaitDelay cannot serve: it drops what the rank
// has written if the reader of our own output is slow.
type relay struct {
	rank       int
	wholeLines bool
	report     func(event)
	pipes      []pipe
	copying    sync.WaitGroup
}

type pipe struct{ ours, theirs *os.File }

// attach returns the descriptors for a rank's two streams.
func (r *relay) attach() (stdout, stderr uintptr, err error) {
	if stdout, err = r.open(eventStdout); err == nil {
		stderr, err = r.open(eventStderr)
	}
	return stdout, stderr, err
}

func (r *relay) open(kind eventKind) (uintptr, error) {
	ours, theirs, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	r.pipes = append(r.pipes, pipe{ours, theirs})
	r.copying.Go(func() {
		defer func() { _ = ours.Close() }()
		var to io.Writer = eventWriter{stream{kind, r.rank}, r.report}
		if r.wholeLines {
			lines := newLineJoiner(to, func() bool { return unread(ours) > 0 })
			defer lines.flush()
			to = lines
		}
		if _, err := io.Copy(to, ours); errors.Is(err, os.ErrDeadlineExceeded) && ours.SetReadDeadline(time.Time{}) == nil {
			_, _ = io.CopyN(to, ours, int64(unread(ours)))
		}
	})
	return theirs.Fd(), nil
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

func unread(pipe *os.File) (bytes int) {
	if raw, err := pipe.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { bytes, _ = unix.IoctlGetInt(int(fd), unix.TIOCINQ) }) // 0 if it is closed
	}
	return bytes
}
