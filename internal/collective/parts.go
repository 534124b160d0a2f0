package collective

import (
	"bytes"
	"encoding/binary"
	"math"

	"github.com/mpiwire/mpiwire/internal/transport"
)

// The calls that size themselves open with records: a part's length and, if it is small, the
// part. Large parts follow, straight between the callers' buffers.
const (
	smallPart = 2 << 10
	maxRecord = 8 + smallPart
)

// Grow returns room for a result of that many bytes.
type Grow func(bytes int) []byte

type record struct {
	length int
	data   []byte // nil for a large part
}

func (r record) large() bool { return r.length > smallPart }

func recordOf(part []byte) record {
	if len(part) > smallPart {
		return record{length: len(part)}
	}
	return record{len(part), part}
}

func (r record) appendTo(bundle []byte) []byte {
	return append(binary.LittleEndian.AppendUint64(bundle, uint64(r.length)), r.data...)
}

// nextRecord reads the first record of a bundle. A short bundle can only come of a wrong call.
func (c *Comm) nextRecord(bundle []byte) (r record, rest []byte, err error) {
	if len(bundle) >= 8 {
		length := binary.LittleEndian.Uint64(bundle)
		r.length, rest = int(length), bundle[8:]
		if length > smallPart && length <= math.MaxInt {
			return r, rest, nil
		}
		if length <= uint64(len(rest)) {
			r.data = rest[:length]
			return r, rest[length:], nil
		}
	}
	return r, nil, c.invalid("another rank has sent a malformed part")
}

// unpack reads a bundle whose records belong to the given ranks into c.records.
func (c *Comm) unpack(bundle []byte, ranks []int) (err error) {
	for _, rank := range ranks {
		if c.records[rank], bundle, err = c.nextRecord(bundle); err != nil {
			return err
		}
	}
	return nil
}

// place makes room for c.records and stores the small ones. Afterwards each record's data is its
// place in the result, and no source overlaps the result. It returns the length of each part.
func (c *Comm) place(grow Grow, sources [][]byte) []int {
	lengths, total := c.newLengths(), 0
	for rank, r := range c.records {
		lengths[rank] = r.length
		total += r.length
	}
	result := grow(total)
	for i, source := range sources {
		sources[i] = apart(source, result)
	}
	for rank, r := range c.records {
		copy(result, r.data)
		c.records[rank].data, result = result[:r.length], result[r.length:]
	}
	return lengths
}

// newLengths cuts the caller's slice from a larger one, as allocating it would be a tenth of a small call.
func (c *Comm) newLengths() (lengths []int) {
	if len(c.uncut) < c.size {
		c.uncut = make([]int, max(c.size, 64))
	}
	lengths, c.uncut = c.uncut[:c.size:c.size], c.uncut[c.size:]
	return lengths
}

// apart returns src, or a copy of it if it overlaps dst.
func apart(src, dst []byte) []byte {
	if transport.Overlap(src, dst) {
		return bytes.Clone(src)
	}
	return src
}
