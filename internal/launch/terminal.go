package launch

import (
	"bytes"
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// feedInput sends a remote rank 0 one piece at a time, so that one that does not read holds nothing else up.
func (r *run) feedInput(to *agentConn) {
	defer to.send(order{EndsIn: true})
	signal.Ignore(syscall.SIGTTIN) // a read of the terminal from the background then fails, and does not stop us
	for buf := make([]byte, 64<<10); r.Stdin != nil; {
		n, err := r.Stdin.Read(buf)
		if n > 0 {
			to.send(order{Input: bytes.Clone(buf[:n])})
			<-r.inputOK
		}
		if errors.Is(err, syscall.EIO) && term.IsTerminal(int(r.Stdin.Fd())) {
			time.Sleep(100 * time.Millisecond)
		} else if err != nil {
			return
		}
	}
}

func inForeground(terminal int) bool {
	group, err := unix.IoctlGetInt(terminal, unix.TIOCGPGRP)
	return err == nil && group == unix.Getpgrp()
}

// saveModes returns a function that gives the terminal the modes that it has now, for when rank 0
// has been killed before it could. A pager that reads our output looks after the modes itself.
func saveModes(stdin, stdout *os.File) (restore func()) {
	if info, err := stdout.Stat(); stdin == nil || err != nil || info.Mode()&os.ModeNamedPipe != 0 || !inForeground(int(stdin.Fd())) {
		return func() {}
	}
	terminal := int(stdin.Fd())
	modes, err := term.GetState(terminal)
	return func() {
		if err == nil && inForeground(terminal) {
			_ = term.Restore(terminal, modes) // fails only if it has hung up
		}
	}
}
