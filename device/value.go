package device

import (
	"fmt"
	"reflect"
	"sync"

	"github.com/mpiwire/mpiwire/internal/codec"
)

// SendValue sends v, or what it points to, as one message. What arrives is [reflect.DeepEqual] to it
// and has the same bits, in unexported fields too. Pointers and maps that v holds twice arrive shared.
//
// A type with GobEncode or MarshalBinary, such as time.Time, travels by those methods. A type in an
// interface must have been given to gob.Register on both ranks. A field tagged `mpiwire:"-"` is left out.
// What cannot travel gives an [ErrInvalid] that names the field: a cycle, a pointer in a map's key,
// a func, channel or unsafe.Pointer that is not nil, and a lock that is held.
func (c *Comm) SendValue(v any, dst, tag int) error {
	message, err := c.encode(v)
	if err != nil {
		return err
	}
	err = c.ep.SendParts(message.Parts(), message.Len(), dst, tag)
	message.Release()
	return err
}

// smallValue holds a message that need not be allocated.
type smallValue [16 << 10]byte

var smallValues = sync.Pool{New: func() any { return new(smallValue) }}

// RecvValue receives what [Comm.SendValue] sent into *p, which it zeroes first.
//
// The type need not be the sender's. Fields are matched by name, a pointer matches what it points to,
// and a number matches a wider or narrower one that holds it exactly. A message that does not fit,
// or has a field that *p would drop, is consumed and gives [ErrInvalid].
func (c *Comm) RecvValue(p any, src, tag int) (Status, error) {
	if err := c.checkPointer(p); err != nil {
		return Status{}, err
	}
	small := smallValues.Get().(*smallValue)
	message, owned := small[:], false
	st, err := c.ep.RecvGrowing(message, src, tag, func(size int) []byte {
		message, owned = make([]byte, size), true
		return message
	})
	if err == nil && src != ProcNull {
		err = c.decode(message[:st.Len], owned, p, st.Source)
	}
	smallValues.Put(small)
	return Status(st), err
}

// BcastValue gives every rank the root's *p, by the rules of [Comm.SendValue] and [Comm.RecvValue].
func (c *Comm) BcastValue(p any, root int) error {
	if err := c.checkPointer(p); err != nil {
		return c.collectives.Abandon(err)
	}
	if c.Rank() == root {
		message, err := c.encode(p)
		if err != nil {
			return c.collectives.Abandon(err)
		}
		defer message.Release()
		_, err = c.collectives.BcastParts(message.Parts(), message.Len(), root)
		return err
	}
	message, err := c.collectives.BcastParts(nil, 0, root)
	if err != nil {
		return err
	}
	if err := c.decode(message, true, p, root); err != nil {
		return c.collectives.Abandon(err)
	}
	return nil
}

func (c *Comm) checkPointer(p any) error {
	if v := reflect.ValueOf(p); v.Kind() != reflect.Pointer || v.IsNil() {
		return fmt.Errorf("rank %d: %w: a value is stored through a pointer that is not nil, and got %T", c.Rank(), ErrInvalid, p)
	}
	return nil
}

func (c *Comm) encode(v any) (*codec.Message, error) {
	if value := reflect.ValueOf(v); v == nil || value.Kind() == reflect.Pointer && value.IsNil() {
		return nil, fmt.Errorf("rank %d: %w: cannot send a nil %T", c.Rank(), ErrInvalid, v)
	}
	message, err := codec.Encode(v)
	if err != nil {
		return nil, fmt.Errorf("rank %d: %w: cannot send %T: %w", c.Rank(), ErrInvalid, v, err)
	}
	return message, nil
}

func (c *Comm) decode(message []byte, owned bool, p any, source int) error {
	if err := codec.Decode(message, owned, p); err != nil {
		return fmt.Errorf("rank %d: %w: the message from rank %d is not a value that fits a %T: %w", c.Rank(), ErrInvalid, source, p, err)
	}
	return nil
}
