package codec

import (
	"encoding/binary"
	"fmt"
	"io"
)

// On a stream, each message follows its length, in four bytes.
const maxRecord = 1 << 31

// Record returns v as it is written to a stream.
func Record(v any) ([]byte, error) {
	m, err := Encode(v)
	if err != nil {
		return nil, err
	}
	defer m.Release()
	if m.Len() > maxRecord {
		return nil, fmt.Errorf("a record of %d bytes is too long", m.Len())
	}
	record := binary.LittleEndian.AppendUint32(make([]byte, 0, 4+m.Len()), uint32(m.Len()))
	for _, part := range m.Parts() {
		record = append(record, part...)
	}
	return record, nil
}

// Write writes v to a stream.
func Write(to io.Writer, v any) error {
	record, err := Record(v)
	if err == nil {
		_, err = to.Write(record)
	}
	return err
}

// Read takes one value from a stream, and no byte beyond it.
func Read[T any](from io.Reader) (value T, err error) {
	var header [4]byte
	if _, err := io.ReadFull(from, header[:]); err != nil {
		return value, err
	}
	length := binary.LittleEndian.Uint32(header[:])
	if length > maxRecord {
		return value, fmt.Errorf("a record of %d bytes is too long", length)
	}
	message := make([]byte, length)
	if _, err := io.ReadFull(from, message); err != nil {
		return value, err
	}
	err = Decode(message, true, &value)
	return value, err
}
