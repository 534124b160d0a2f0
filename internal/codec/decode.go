package codec

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"unsafe"
)

// A bulk slice stays where it lies in the message if it is at least this part of it. It then keeps
// the whole message alive, so a shorter one is copied out.
const keptShare = 16

// decoder reads one message.
type decoder struct {
	reader
	length int  // of the message
	owned  bool // the value may keep the message's memory
	depth  int
	shared []reflect.Value // each pointer and map so far; invalid until it is whole
	types  []dynamicType
}

type dynamicType struct {
	typ  reflect.Type
	step *step
}

// Decode stores a message's value through p, which is a pointer. If owned, the value may keep the
// message's memory. After an error, the value is zero.
func Decode(message []byte, owned bool, p any) error {
	t, address := locate(p)
	target := reflect.ValueOf(p).Elem()
	target.SetZero()
	d := decoder{reader: reader{rest: message}, length: len(message), owned: owned}
	err := d.message(t, address)
	if err != nil {
		target.SetZero()
	}
	return err
}

func (d *decoder) message(t *localType, p unsafe.Pointer) error {
	if d.byte() != magic {
		return errMalformed
	}
	s, err := t.decoderFor(d.counted())
	if err == nil {
		err = d.run(s, p)
	}
	if d.malformed || err == nil && len(d.rest) > 0 {
		return errMalformed
	}
	return err
}

// run decodes into p, which is zero.
func (d *decoder) run(s *step, p unsafe.Pointer) error {
	switch s.action {
	case copyBytes:
		copy(memory(p, uintptr(s.length)), d.take(s.length))
	case skipBytes:
		d.take(s.length)
	case convertNumber:
		return d.number(s, p)
	case readString:
		*(*string)(p) = d.text()
	case readFields:
		return d.fields(s, p)
	case readArray:
		return d.elements(s.elem, p, s.from.length)
	case readSlice:
		return d.slice(s, p)
	case readShared:
		return d.sharedValue(s, p)
	case allocate:
		*(*unsafe.Pointer)(p) = reflect.New(s.to.elem.typ).UnsafePointer()
		return d.run(s.elem, *(*unsafe.Pointer)(p))
	case readInterface:
		return d.dynamic(reflect.NewAt(s.to.typ, p).Elem())
	case unmarshal:
		return d.marshaled(s.to, p)
	}
	return d.err()
}

func (d *decoder) fields(s *step, p unsafe.Pointer) error {
	for _, f := range s.fields {
		if err := d.run(f.step, unsafe.Add(p, f.offset)); err != nil {
			return within("."+f.name, err)
		}
	}
	return nil
}

func (d *decoder) elements(elem *step, first unsafe.Pointer, count int) error {
	for i := range count {
		if err := d.run(elem, unsafe.Add(first, uintptr(i)*elem.to.size)); err != nil {
			return atIndex(i, err)
		}
	}
	return nil
}

// descend decodes what a reference leads to.
func (d *decoder) descend(elem *step, first unsafe.Pointer, count int) (err error) {
	d.depth++
	switch {
	case d.depth%levelsPerStack == 0:
		moved := new(*d) // so that d can stay on the stack
		err = onNewStack(func() error { return moved.descend(elem, first, count) })
		*d = *moved
	case count == single:
		err = d.run(elem, first)
	default:
		err = d.elements(elem, first, count)
	}
	d.depth--
	return err
}

// align skips to the bytes of a string or flat slice, and reports whether they may stay where they are.
func (d *decoder) align(size int) (keep bool) {
	if size < bulkSize {
		return false
	}
	d.take((len(d.rest) - d.length) & (alignment - 1))
	return d.owned && size >= d.length/keptShare && size <= len(d.rest) && uintptr(unsafe.Pointer(&d.rest[0]))%8 == 0
}

func (d *decoder) text() string {
	size := d.fitting(d.uvarint(), 1)
	if d.align(size) {
		return unsafe.String(&d.take(size)[0], size)
	}
	return string(d.take(size))
}

// sliceHeader is the memory of any slice.
type sliceHeader struct {
	first    unsafe.Pointer
	len, cap int
}

func (d *decoder) slice(s *step, p unsafe.Pointer) error {
	mark := d.uvarint()
	if mark == isNil {
		return d.err()
	}
	count := d.fitting(mark-1, s.from.elem.least)
	size := count * s.from.elem.least
	keep := s.from.elem.flat && d.align(size)
	if s.elem.action != copyBytes {
		if count > 0 {
			slice := reflect.NewAt(s.to.typ, p).Elem()
			slice.Grow(count)
			slice.SetLen(count)
			return d.descend(s.elem, slice.UnsafePointer(), count)
		}
		size = 0
	}
	// The elements hold no pointers, so any aligned memory will do.
	data := d.take(size)
	if d.malformed {
		return errMalformed
	}
	first := unsafe.Pointer(unsafe.SliceData(data))
	if !keep || size == 0 {
		first = unsafe.Pointer(unsafe.SliceData(make([]uint64, (size+7)/8)))
		copy(memory(first, uintptr(size)), data)
	}
	*(*sliceHeader)(p) = sliceHeader{first, count, count}
	return nil
}

// sharedValue decodes a pointer or a map. A receiver that has no pointer there gets what it points to.
func (d *decoder) sharedValue(s *step, p unsafe.Pointer) (err error) {
	var value reflect.Value
	switch mark := d.uvarint(); {
	case mark == isNil:
		return d.err()
	case mark == isNew:
		number := len(d.shared)
		d.shared = append(d.shared, reflect.Value{})
		if s.from.kind == reflect.Map {
			value, err = d.entries(s)
		} else {
			value = reflect.New(s.elem.to.typ)
			err = d.descend(s.elem, value.UnsafePointer(), single)
		}
		if d.shared[number] = value; err != nil {
			return err
		}
	case mark-isEarlier >= uint64(len(d.shared)) || !d.shared[mark-isEarlier].IsValid():
		return errMalformed
	default:
		value = d.shared[mark-isEarlier]
	}
	if s.from.kind != s.to.kind && value.Kind() == reflect.Pointer {
		value = value.Elem()
	}
	if !value.Type().AssignableTo(s.to.typ) {
		return fmt.Errorf("it is the same as an earlier value, which has been stored as a %v, not a %v", value.Type(), s.to)
	}
	reflect.NewAt(s.to.typ, p).Elem().Set(value)
	return nil
}

func (d *decoder) entries(s *step) (table reflect.Value, err error) {
	count := d.fitting(d.uvarint(), s.from.key.least+s.from.elem.least)
	if count > 1 && s.from.key.least == 0 {
		return table, errMalformed
	}
	table = reflect.MakeMapWithSize(s.to.typ, count)
	key, elem := reflect.New(s.to.key.typ), reflect.New(s.to.elem.typ)
	for range count {
		key.Elem().SetZero()
		elem.Elem().SetZero()
		if err = d.run(s.key, key.UnsafePointer()); err == nil {
			err = d.descend(s.elem, elem.UnsafePointer(), single)
		}
		if err != nil {
			return table, within("[key]", err)
		}
		if !s.to.key.flat && s.to.key.kind != reflect.String && !key.Elem().Comparable() {
			return table, errMalformed
		}
		table.SetMapIndex(key.Elem(), elem.Elem())
	}
	if table.Len() != count {
		return table, errors.New("two keys of the map have become equal")
	}
	return table, d.err()
}

func (d *decoder) dynamic(target reflect.Value) error {
	mark := d.uvarint()
	if mark == isNil {
		return d.err()
	}
	if mark == uint64(len(d.types))+1 {
		t, err := typeOfToken(d.counted())
		if err != nil {
			return err
		}
		s, err := localTypeOf(t).decoderFor(d.counted())
		if err != nil {
			return within(".("+t.String()+")", err)
		}
		d.types = append(d.types, dynamicType{t, s})
	}
	if mark > uint64(len(d.types)) {
		return errMalformed
	}
	t := d.types[mark-1]
	if !t.typ.Implements(target.Type()) {
		return fmt.Errorf("a %v is not a %v", t.typ, target.Type())
	}
	value := reflect.New(t.typ)
	err := d.descend(t.step, value.UnsafePointer(), single)
	target.Set(value.Elem())
	return err
}

func (d *decoder) marshaled(s *shape, p unsafe.Pointer) error {
	mark := d.uvarint()
	if mark == isNil {
		return d.err()
	}
	data, v := d.take(d.fitting(mark-1, 1)), reflect.NewAt(s.typ, p).Interface()
	if d.malformed {
		return errMalformed
	}
	data = append([]byte{}, data...) // it may keep them
	if s.kind == gobKind {
		return v.(gobMarshaler).GobDecode(data)
	}
	return v.(binaryMarshaler).UnmarshalBinary(data)
}

// number stores a number as another of its family, if that changes nothing.
func (d *decoder) number(s *step, p unsafe.Pointer) error {
	var aligned complex128
	copy(memory(unsafe.Pointer(&aligned), 16), d.take(s.from.least))
	sent := reflect.NewAt(numberTypes[s.from.kind], unsafe.Pointer(&aligned)).Elem()
	stored := reflect.NewAt(s.to.typ, p).Elem()
	stored.Set(sent.Convert(s.to.typ))
	if back := stored.Convert(sent.Type()); !back.Equal(sent) && (!sent.CanFloat() || !math.IsNaN(sent.Float())) {
		return fmt.Errorf("a %v cannot hold %v", s.to, sent)
	}
	return d.err()
}

var numberTypes = func() (types [len(numberSizes)]reflect.Type) {
	for _, zero := range []any{
		0, int8(0), int16(0), int32(0), int64(0), uint(0), uint8(0), uint16(0), uint32(0), uint64(0), uintptr(0),
		float32(0), 0.0, complex64(0), 0i,
	} {
		types[reflect.TypeOf(zero).Kind()] = reflect.TypeOf(zero)
	}
	return types
}()
