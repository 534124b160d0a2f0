package launch

import (
	"bytes"
	"cmp"
	"encoding/gob"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Agent runs one host's ranks for a launcher at the other end of standard input and output.
// It returns, having ended them, when its input ends.
func Agent() error {
	folder, err := newGuardedFolder()
	if err != nil {
		return err
	}
	defer folder.close()
	a := &agent{folder: folder, encoder: gob.NewEncoder(os.Stdout)}
	fmt.Println("\n" + agentGreeting + ownAddress())
	decoder := gob.NewDecoder(os.Stdin)
	silence := time.AfterFunc(time.Hour, func() { os.Exit(1) }) // the guard then ends the ranks
	for {
		var o order
		if decoder.Decode(&o) != nil {
			return nil
		}
		if silence.Stop(); a.site != nil && o.Signal != syscall.SIGTSTP {
			silence.Reset(silenceLimit)
		}
		if err := a.obey(o); err != nil {
			a.report(event{Kind: eventFailure, Data: []byte(err.Error())})
		}
	}
}

// ownAddress is the one that ssh reached, which is better than a name that may be an alias of ssh's.
func ownAddress() string {
	if fields := strings.Fields(os.Getenv("SSH_CONNECTION")); len(fields) == 4 {
		if addr, err := netip.ParseAddr(fields[2]); err == nil && !addr.IsLoopback() {
			return addr.WithZone("").String()
		}
	}
	name, _ := os.Hostname()
	return cmp.Or(name, "localhost")
}

type agent struct {
	folder  *guardedFolder
	program program
	site    *local

	mu      sync.Mutex
	encoder *gob.Encoder
}

func (a *agent) report(e event) {
	a.mu.Lock()
	defer a.mu.Unlock()
	_ = a.encoder.Encode(e) // if the launcher has gone, so has our input
}

func (a *agent) obey(o order) error {
	switch {
	case o.Program != nil:
		return a.findProgram(*o.Program, o.Digest)
	case o.Binary != nil:
		a.program.Path = filepath.Join(a.folder.path, "program", filepath.Base(a.program.Path))
		if err := os.Mkdir(filepath.Dir(a.program.Path), 0o700); err != nil {
			return err
		}
		if err := os.WriteFile(a.program.Path, o.Binary, 0o700); err != nil {
			return err
		}
		a.ready()
	case a.site == nil:
	case o.Start != nil:
		a.site.start(*o.Start)
	case o.Signal != syscall.Signal(0):
		a.site.signal(o.Signal)
	case o.Input != nil || o.EndsIn:
		a.site.input(o.Input)
	}
	return nil
}

// findProgram uses this host's own copy if it has the launcher's bytes, or the launcher has none.
func (a *agent) findProgram(p program, digest []byte) (err error) {
	if _, err := os.Stat(p.Dir); err != nil {
		if !p.DirIsDefault {
			return fmt.Errorf("-wdir: %w", err)
		}
		p.Dir = ""
	}
	if a.program = p; digest == nil {
		if a.program.Path, err = exec.LookPath(p.Path); err != nil {
			return err
		}
		a.program.Path, _ = filepath.Abs(a.program.Path)
	} else if p.load(); !bytes.Equal(p.digest, digest) {
		a.report(event{Kind: eventNeed})
		return nil
	}
	a.ready()
	return nil
}

func (a *agent) ready() {
	a.site = newLocal(a.program, a.folder, nil, nil, a.report)
	a.report(event{Kind: eventReady})
}
