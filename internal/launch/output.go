package launch

import (
	"bytes"
	"fmt"
	"io"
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
	file, written := o.files[kind], make(chan struct{})
	go func() {
		_, _ = file.Write(data) // there is nowhere left to complain
		close(written)
	}()
	select {
	case <-written:
		return
	case <-o.urgent:
	}
	select {
	case <-written:
	case <-time.After(killGrace):
		o.files[kind], o.lines = io.Discard, nil // the write still uses that buffer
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
