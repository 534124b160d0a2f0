package codec

import (
	"encoding/binary"
	"reflect"
)

// A schema lists a shape depth first. Each opens with its kind, plus flatBit:
//
//	array          its length, its element
//	padding        its length
//	pointer, slice its element
//	map            its key, its element
//	struct         the number of fields; the name and shape of each
//	earlierShape   the number of a shape that has been opened before, counting from 0
const (
	flatBit      = 0x80
	earlierShape = 0

	// No real type comes near these. They bound what a foreign message can cost.
	maxNesting = 10_000
	maxLeast   = 1 << 48
)

func schemaOf(root *shape) []byte {
	var b []byte
	numbers, opened := map[*shape]int{}, 0
	var add func(s *shape)
	add = func(s *shape) {
		if number, seen := numbers[s]; seen && (s.elem != nil || s.fields != nil) {
			b = binary.AppendUvarint(append(b, earlierShape), uint64(number))
			return
		}
		numbers[s], opened = opened, opened+1
		if b = append(b, byte(s.kind)); s.flat {
			b[len(b)-1] |= flatBit
		}
		switch s.kind {
		case reflect.Array, paddingKind:
			b = binary.AppendUvarint(b, uint64(s.length))
		case reflect.Map:
			add(s.key)
		case reflect.Struct:
			b = binary.AppendUvarint(b, uint64(len(s.fields)))
			for _, f := range s.fields {
				b = appendCounted(b, []byte(f.name))
				add(f.shape)
			}
		}
		if s.elem != nil {
			add(s.elem)
		}
	}
	add(root)
	return appendCounted(nil, b)
}

func appendCounted(b, data []byte) []byte {
	return append(binary.AppendUvarint(b, uint64(len(data))), data...)
}

type schemaParser struct {
	reader
	shapes   []*shape
	measured map[*shape]bool // false while its parts are being measured
}

func parseSchema(schema []byte) (*shape, error) {
	p := schemaParser{reader: reader{rest: schema}, measured: map[*shape]bool{}}
	root := p.shape(0)
	for _, s := range p.shapes {
		p.measure(s)
	}
	if p.malformed || len(p.rest) > 0 {
		return nil, errMalformed
	}
	return root, nil
}

// shape returns nil only if the schema is malformed.
func (p *schemaParser) shape(depth int) *shape {
	opening := p.byte()
	if p.malformed = p.malformed || depth > maxNesting; p.malformed {
		return nil
	}
	if opening == earlierShape {
		if number := p.uvarint(); number < uint64(len(p.shapes)) {
			return p.shapes[number]
		}
		p.malformed = true
		return nil
	}
	s := &shape{kind: kind(opening &^ flatBit), flat: opening&flatBit != 0}
	p.shapes = append(p.shapes, s)
	switch s.kind {
	case reflect.Array, paddingKind:
		if s.length = int(min(p.uvarint(), maxLeast)); s.kind == reflect.Array {
			s.elem = p.shape(depth + 1)
		}
	case reflect.Map:
		s.key = p.shape(depth + 1)
		fallthrough
	case reflect.Pointer, reflect.Slice:
		s.elem = p.shape(depth + 1)
	case reflect.Struct:
		for count := p.uvarint(); count > 0 && !p.malformed; count-- {
			name := string(p.counted())
			s.fields = append(s.fields, field{name: name, shape: p.shape(depth + 1)})
		}
	case reflect.String, reflect.Interface, gobKind, binaryKind, zeroKind:
	default:
		p.malformed = p.malformed || !isNumber(s.kind)
	}
	return s
}

// measure refuses a shape that lies within itself, or is too long for any message.
func (p *schemaParser) measure(s *shape) {
	done, begun := p.measured[s]
	if p.malformed = p.malformed || begun && !done; p.malformed || done {
		return
	}
	p.measured[s] = false
	if s.kind == reflect.Array {
		p.measure(s.elem)
		p.malformed = p.malformed || s.elem.least > maxLeast/max(s.length, 1)
	}
	for _, f := range s.fields {
		p.measure(f.shape)
	}
	if !p.malformed {
		s.measure()
		p.malformed = uint(s.least) > maxLeast || s.least == 0 && !s.flat
	}
	p.measured[s] = true
}
