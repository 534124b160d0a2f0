package launch

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

var (
	// enders end a process that does not catch them, and are meant to.
	enders   = []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP}
	passedOn = slices.Concat(enders, []os.Signal{
		syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM, syscall.SIGABRT, syscall.SIGTSTP,
	})
)

// unignored leaves out what nohup, or a shell's &, has told us to ignore. The ranks then inherit that too.
func unignored(signals []os.Signal) []os.Signal {
	return slices.DeleteFunc(slices.Clone(signals), signal.Ignored)
}

func (r *run) pass(sig syscall.Signal) {
	reachedGroup := r.witness.saw(sig)
	if sig == syscall.SIGTSTP {
		r.suspend(reachedGroup)
		return
	}
	r.signal(signalOrder{sig, reachedGroup})
	if !slices.Contains(enders, os.Signal(sig)) {
		return
	}
	// Ranks may take their time over the first. A second is not asked, but one hang-up can send two.
	if r.signaled != 0 && sig != syscall.SIGHUP {
		r.next, r.escalate = syscall.SIGKILL, time.After(0)
	}
	if r.signaled = sig; r.starting > 0 && reachedGroup { // rank 0 may have come too late for it
		r.end(128 + int(sig))
	}
}

func (r *run) signal(o signalOrder) {
	for _, s := range r.agents {
		s.send(order{Signal: &o})
	}
}

// suspend stops the ranks and then this process, and returns when it has been continued.
// The ranks get SIGSTOP, since Linux drops SIGTSTP for a process group that no shell looks after.
func (r *run) suspend(reachedGroup bool) {
	if r.occupied > 0 {
		r.signal(signalOrder{syscall.SIGSTOP, reachedGroup})
		time.Sleep(100 * time.Millisecond) // for the order to be written
	}
	if stopSelf(); r.occupied > 0 {
		r.signal(signalOrder{Signal: syscall.SIGCONT})
	}
	r.muster.restartClock()
}

// stopSelf takes SIGTSTP's default action. Once Go has caught a signal, it has no way back to that.
func stopSelf() {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	type action [4]uint64 // struct sigaction; zero is the default
	swap := func(to *action) (from action) {
		const maskSize = 8
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(unix.SIGTSTP), uintptr(unsafe.Pointer(to)), uintptr(unsafe.Pointer(&from)), maskSize, 0, 0)
		return from
	}
	ours := swap(new(action))
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), unix.SIGTSTP) // cannot fail
	swap(&ours)
}

// witness is a shell that idles in our process group, and gets the signals that are sent to all of it,
// as the terminal's are. Rank 0 has those already, and must not get them from us again.
// A nil witness has seen nothing.
type witness struct {
	shell   *exec.Cmd
	ask     io.WriteCloser
	answers *bufio.Reader
	seen    []string // numbers of signals that saw has not been asked about
}

// The shell answers each line with the signals since the last. A signal also ends a read.
const witnessScript = `for n; do trap "seen=\"\$seen $n\" hit=1" "$n"; done
while hit=; do if read -r _; then echo "$seen"; seen=; else [ "$hit" ] || exit; fi; done`

func newWitness() *witness {
	w := &witness{shell: exec.Command("/bin/sh", "-c", witnessScript, "mpiwire-witness")}
	for _, sig := range passedOn {
		w.shell.Args = append(w.shell.Args, strconv.Itoa(int(sig.(syscall.Signal))))
	}
	w.shell.Env = []string{}
	answers, err := w.shell.StdoutPipe()
	if err == nil {
		w.ask, err = w.shell.StdinPipe()
	}
	if err != nil || w.shell.Start() != nil {
		return nil
	}
	w.answers = bufio.NewReader(answers)
	w.saw(0) // its traps are set
	return w
}

func (w *witness) saw(sig syscall.Signal) bool {
	if w == nil {
		return false
	}
	_ = w.shell.Process.Signal(syscall.SIGCONT) // it stops with the group, and we may have been continued alone
	_, _ = fmt.Fprintln(w.ask)                  // if it has been killed, it has seen nothing
	answer, _ := w.answers.ReadString('\n')
	w.seen = append(w.seen, strings.Fields(answer)...)
	i := slices.Index(w.seen, strconv.Itoa(int(sig)))
	if i >= 0 {
		w.seen = slices.Delete(w.seen, i, i+1)
	}
	return i >= 0
}

func (w *witness) close() {
	if w != nil {
		_ = w.shell.Process.Kill()
		_ = w.shell.Wait() // it was killed
	}
}
