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

// put waits for the file's reader, however slow. But one that has stopped must not keep alive
// a job that has been told to end: it then loses the rest.
func (o *output) put(kind eventKind, data []byte) {
	var pieces atomic.Int64
	file, written := o.files[kind], make(chan struct{})
	go func() {
		defer close(written)
		writePieces(file, data, &pieces)
	}()
	select {
	case <-written:
		return
	case <-o.urgent:
		pieces.Store(0)
	}
	for moved := true; moved; moved = pieces.Swap(0) > 0 {
		select {
		case <-written:
			return
		case <-time.After(killGrace):
		}
	}
	o.files[kind], o.lines, o.dropped = io.Discard, nil, true // the write still uses that buffer
	o.say("the reader of the output has stopped, so the rest is dropped")
}

// writePieces counts each page that the file takes. Other errors have nowhere left to go.
func writePieces(file io.Writer, data []byte, pieces *atomic.Int64) {
	for len(data) > 0 {
		n, err := file.Write(data[:min(len(data), 4<<10)])
		switch data = data[n:]; {
		case err == nil:
			pieces.Add(1)
		case errors.Is(err, syscall.EAGAIN): // ssh makes the files that it shares with us non-blocking
			time.Sleep(time.Millisecond)
		default:
			return
		}
	}
}

// flush ends a rank's last lines.
func (o *output) flush(rank int) {
	for _, kind := range []eventKind{eventStdout, eventStderr} {
		if len(o.partial[stream{kind, rank}]) > 0 {
			o.write(event{Kind: kind, Rank: rank, Data: []byte{'\n'}})
		}
	}
}
