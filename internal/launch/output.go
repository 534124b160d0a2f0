package launch

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"syscall"
	"time"
)

// maxLine is where an endless line is broken, so that it need not be held whole.
const maxLine = 1 << 20

// output writes what ranks print. With labels, it keeps each line whole.
type output struct {
	files   map[eventKind]io.Writer
	label   bool
	partial map[stream][]byte
	lines   []byte
	urgent  <-chan struct{} // closed when the job has been told to end
	dropped bool
}

type stream struct {
	kind eventKind
	rank int
}

func newOutput(stdout, stderr io.Writer, label bool, urgent <-chan struct{}) *output {
	return &output{
		files: map[eventKind]io.Writer{eventStdout: stdout, eventStderr: stderr},
		label: label, partial: map[stream][]byte{}, urgent: urgent,
	}
}

func (o *output) say(text string) { o.put(eventStderr, []byte("mpiwire: "+text+"\n")) }

func (o *output) write(e event) {
	data := e.Data
	if o.label {
		s := stream{e.Kind, e.Rank}
		held := o.partial[s]
		held = append(held, data...)
		end := bytes.LastIndexByte(data, '\n') + 1
		if end > 0 {
			end += len(held) - len(data)
		} else if len(held) > maxLine {
			held = append(held, '\n')
			end = len(held)
		}
		prefix := fmt.Sprintf("[%d] ", e.Rank)
		o.lines = o.lines[:0]
		for line := range bytes.Lines(held[:end]) {
			o.lines = append(append(o.lines, prefix...), line...)
		}
		if end > 0 {
			held = held[:copy(held, held[end:])]
		}
		data, o.partial[s] = o.lines, held
	}
	o.put(e.Kind, data)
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
	select {
	case err := <-written:
		return err
	case <-o.urgent:
		pieces.Store(0)
	}
	for moved := true; moved; moved = pieces.Swap(0) > 0 {
		select {
		case err := <-written:
			return err
		case <-time.After(killGrace):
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
		case errors.Is(err, syscall.EAGAIN): // ssh makes the files that it shares with us non-blocking
			time.Sleep(time.Millisecond)
		default:
			return err
		}
	}
	return nil
}

// flush ends a rank's last lines.
func (o *output) flush(rank int) {
	for _, kind := range []eventKind{eventStdout, eventStderr} {
		if len(o.partial[stream{kind, rank}]) > 0 {
			o.write(event{Kind: kind, Rank: rank, Data: []byte{'\n'}})
		}
	}
}
