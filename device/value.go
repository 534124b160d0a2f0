package device

import (
	"fmt"
	"reflect"
)

// SendValue sends any value that encoding/gob can encode, as one message.
func (c *Comm) SendValue(v any, dst, tag int) error {
	message, err := c.encode(v)
	if err != nil {
		return err
	}
	return c.Send(message, dst, tag)
}

// RecvValue receives what [Comm.SendValue] sent into *p, which it zeroes first.
// A message whose type does not fit is consumed, and gives an error.
func (c *Comm) RecvValue(p any, src, tag int) (Status, error) {
	if err := c.checkPointer(p); err != nil {
		return Status{}, err
	}
	message, st, err := RecvAppend[byte](c, nil, src, tag)
	if err != nil || src == ProcNull {
		return st, err
	}
	return st, c.decode(message, p, st.Source)
}

// BcastValue gives every rank the root's *p, by way of encoding/gob.
func (c *Comm) BcastValue(p any, root int) error {
	var message []byte
	err := c.checkPointer(p)
	if err == nil && c.Rank() == root {
		message, err = c.encode(p)
	}
	if err != nil {
		return c.collectives.Abandon(err)
	}
	length := len(message)
	if err := c.Bcast(view(One(&length)), root); err != nil {
		return err
	}
	if c.Rank() == root {
		return c.Bcast(message, root)
	}
	message = make([]byte, length)
	if err := c.Bcast(message, root); err != nil {
		return err
	}
	if err := c.decode(message, p, root); err != nil {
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

func (c *Comm) encode(v any) ([]byte, error) {
	if value := reflect.ValueOf(v); value.Kind() == reflect.Pointer && value.IsNil() {
		return nil, fmt.Errorf("rank %d: %w: cannot send a nil %T", c.Rank(), ErrInvalid, v)
	}
	message, err := c.codec.Encode(v)
	if err != nil {
		return nil, fmt.Errorf("rank %d: %w: cannot send %T: %w", c.Rank(), ErrInvalid, v, err)
	}
	return message, nil
}

func (c *Comm) decode(message []byte, p any, source int) error {
	reflect.ValueOf(p).Elem().SetZero() // gob leaves out zero fields
	if err := c.codec.Decode(message, p); err != nil {
		return fmt.Errorf("rank %d: the message from rank %d is not a value that fits a %T: %w", c.Rank(), source, p, err)
	}
	return nil
}
