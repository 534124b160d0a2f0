package launch

import (
	"bytes"
	"fmt"
	"io"
)

// maxLine is where an endless line is broken, so that it need not be held whole.
const maxLine = 1 << 20

// output writes what ranks print. With labels, it keeps each line whole.
type output struct {
	files   map[eventKind]io.Writer
	label   bool
	partial map[stream][]byte
	lines   []byte
}

type stream struct {
	kind eventKind
	rank int
}

func newOutput(stdout, stderr io.Writer, label bool) *output {
	return &output{
		files: map[eventKind]io.Writer{eventStdout: stdout, eventStderr: stderr},
		label: label, partial: map[stream][]byte{},
	}
}

func (o *output) say(text string) { _, _ = fmt.Fprintln(o.files[eventStderr], "mpiwire:", text) }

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
	_, _ = o.files[e.Kind].Write(data) // there is nowhere left to complain
}

// flush ends a rank's last lines.
func (o *output) flush(rank int) {
	for _, kind := range []eventKind{eventStdout, eventStderr} {
		if len(o.partial[stream{kind, rank}]) > 0 {
			o.write(event{Kind: kind, Rank: rank, Data: []byte{'\n'}})
		}
	}
}
