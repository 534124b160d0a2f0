package launch

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"syscall"
	"time"
)

// output writes what ranks print. With labels, no line holds two streams' text.
type output struct {
	files   map[eventKind]io.Writer
	label   bool
	cursors map[eventKind]*cursor // one for both, if they go to the same file
	cut     map[stream]bool       // another stream has ended its last line
	lines   []byte
	urgent  <-chan struct{} // closed when the job has been told to end
	dropped bool
	// While a write waits for its reader, these are still passed on.
	signals <-chan os.Signal
	pass    func(syscall.Signal)
}

type stream struct {
	kind eventKind
	rank int
}

// cursor says whether a file ends within a line, and whose.
type cursor struct {
	inLine bool
	owner  stream
}

func newOutput(stdout, stderr *os.File, label bool, urgent <-chan struct{}) *output {
	o := &output{
		files: map[eventKind]io.Writer{eventStdout: stdout, eventStderr: stderr}, label: label, urgent: urgent,
		cursors: map[eventKind]*cursor{eventStdout: {}, eventStderr: {}}, cut: map[stream]bool{},
	}
	outInfo, _ := stdout.Stat() // nil is the same as no file
	if errInfo, _ := stderr.Stat(); os.SameFile(outInfo, errInfo) {
		o.cursors[eventStderr] = o.cursors[eventStdout]
	}
	return o
}

func (o *output) say(text string) {
	o.write(event{Kind: eventStderr, Rank: noRank, Data: []byte("mpiwire: " + text + "\n")})
}

func (o *output) write(e event) {
	if !o.label {
		o.put(e.Kind, e.Data)
		return
	}
	s, at, data, prefix := stream{e.Kind, e.Rank}, o.cursors[e.Kind], e.Data, ""
	if o.cut[s] {
		delete(o.cut, s)
		data = bytes.TrimPrefix(data, []byte{'\n'})
	}
	if e.Rank != noRank {
		prefix = fmt.Sprintf("[%d] ", e.Rank)
	}
	o.lines = o.lines[:0]
	for line := range bytes.Lines(data) {
		if at.inLine && at.owner != s {
			o.lines, o.cut[at.owner], at.inLine = append(o.lines, '\n'), true, false
		}
		if !at.inLine {
			o.lines = append(o.lines, prefix...)
		}
		o.lines, at.owner, at.inLine = append(o.lines, line...), s, line[len(line)-1] != '\n'
	}
	o.put(e.Kind, o.lines)
}

var errStoppedReader = errors.New("its reader has stopped")

// put writes to one of our files, and gives that file up at the first error.
func (o *output) put(kind eventKind, data []byte) {
	if err := o.await(o.files[kind], data); err != nil {
		o.files[kind], o.lines, o.dropped = io.Discard, nil, true // a stalled write still uses that buffer
		o.say(fmt.Sprint("the rest of the output is dropped: ", err))
	}
}

// await writes, and waits for the reader, however slow. But one that has stopped must not keep
// alive a job that has been told to end.
func (o *output) await(file io.Writer, data []byte) error {
	var pieces atomic.Int64
	written := make(chan error, 1)
	go func() { written <- writePieces(file, data, &pieces) }()
	var check <-chan time.Time
	for urgent, moved := o.urgent, true; moved; {
		select {
		case err := <-written:
			return err
		case sig := <-o.signals:
			o.pass(sig.(syscall.Signal))
		case <-urgent:
			pieces.Store(0)
			urgent, check = nil, time.After(killGrace)
		case <-check:
			moved, check = pieces.Swap(0) > 0, time.After(killGrace)
		}
	}
	return errStoppedReader
}

// writePieces counts each page that the file takes.
func writePieces(file io.Writer, data []byte, pieces *atomic.Int64) error {
	for len(data) > 0 {
		n, err := file.Write(data[:min(len(data), 4<<10)])
		switch data = data[n:]; {
		case err == nil:
			pieces.Add(1)
		case errors.Is(err, syscall.EAGAIN): // another program has made the file non-blocking
			time.Sleep(time.Millisecond)
		default:
			return err
		}
	}
	return nil
}

// endLines ends the last labelled lines.
func (o *output) endLines() {
	for _, at := range o.cursors {
		if at.inLine {
			o.write(event{Kind: at.owner.kind, Rank: at.owner.rank, Data: []byte{'\n'}})
		}
	}
}
