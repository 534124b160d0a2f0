package device

import (
	"fmt"
	"reflect"

	"github.com/mpiwire/mpiwire/internal/collective"
	"github.com/mpiwire/mpiwire/internal/cpu"
	"github.com/mpiwire/mpiwire/internal/proto"
)

// Number is a type that the built-in operators work on.
type Number interface {
	~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~uintptr | ~float32 | ~float64
}

// Op is a built-in operator.
type Op uint8

// The operators. Min and Max are Go's: a NaN wins.
const (
	Sum Op = iota + 1
	Prod
	Min
	Max
)

// Allreduce sets each recv[i], on every rank, to all ranks' send[i] combined by op. send may be recv.
// Every rank gets the same bits, as does every run with the same layout of ranks.
func Allreduce[T Number](c *Comm, send, recv []T, op Op) error {
	if op < Sum || op > Max {
		return c.invalidOp(op)
	}
	return c.collectives.Allreduce(view(send), view(recv), reduction[T](op), func(dst, a, b []byte) {
		apply(op, typed[T](dst), typed[T](a), typed[T](b))
	})
}

// Reduce is [Allreduce] for the root alone. The other ranks' recv is not used, and may be nil.
func Reduce[T Number](c *Comm, send, recv []T, op Op, root int) error {
	if op < Sum || op > Max {
		return c.invalidOp(op)
	}
	return c.collectives.Reduce(view(send), view(recv), root, reduction[T](op), func(dst, a, b []byte) {
		apply(op, typed[T](dst), typed[T](a), typed[T](b))
	})
}

// AllreduceFunc is [Allreduce] with f as the operator, over any type without pointers.
// f must be associative. It need not be commutative: its operands come in rank order.
func AllreduceFunc[T any](c *Comm, send, recv []T, f func(a, b T) T) error {
	return c.collectives.Allreduce(Bytes(send), view(recv), reduction[T](userOp), func(dst, a, b []byte) {
		applyFunc(f, typed[T](dst), typed[T](a), typed[T](b))
	})
}

// ReduceFunc is [AllreduceFunc] for the root alone.
func ReduceFunc[T any](c *Comm, send, recv []T, f func(a, b T) T, root int) error {
	return c.collectives.Reduce(Bytes(send), view(recv), root, reduction[T](userOp), func(dst, a, b []byte) {
		applyFunc(f, typed[T](dst), typed[T](a), typed[T](b))
	})
}

const userOp Op = 0

var operators = [...]*proto.Term{
	userOp: collective.Named("a function"),
	Sum:    collective.Named("Sum"), Prod: collective.Named("Prod"), Min: collective.Named("Min"), Max: collective.Named("Max"),
}

func reduction[T any](op Op) collective.Reduction {
	return collective.Reduction{Element: sizeOf[T](), Type: elementType[T](), Op: operators[op], Ordered: op == userOp}
}

func (c *Comm) invalidOp(op Op) error {
	return c.collectives.Abandon(fmt.Errorf("rank %d: %w: operator %d is none of Sum, Prod, Min and Max", c.Rank(), ErrInvalid, op))
}

func apply[T Number](op Op, dst, a, b []T) {
	a, b = a[:len(dst)], b[:len(dst)]
	switch op {
	case Sum:
		add(dst, a, b)
	case Prod:
		for i := range dst {
			dst[i] = a[i] * b[i]
		}
	case Min:
		for i := range dst {
			dst[i] = min(a[i], b[i])
		}
	case Max:
		for i := range dst {
			dst[i] = max(a[i], b[i])
		}
	}
}

// add is unrolled, since sums are most of all reductions and Go does not vectorize.
func add[T Number](dst, a, b []T) {
	i := 0
	if len(dst) >= 8 && reflect.TypeFor[T]().Kind() == reflect.Float64 {
		i = cpu.AddFloats(typed[float64](view(dst)), typed[float64](view(a)), typed[float64](view(b)))
	}
	for ; i+8 <= len(dst); i += 8 {
		d, x, y := (*[8]T)(dst[i:i+8]), (*[8]T)(a[i:i+8]), (*[8]T)(b[i:i+8])
		d[0], d[1], d[2], d[3] = x[0]+y[0], x[1]+y[1], x[2]+y[2], x[3]+y[3]
		d[4], d[5], d[6], d[7] = x[4]+y[4], x[5]+y[5], x[6]+y[6], x[7]+y[7]
	}
	for ; i < len(dst); i++ {
		dst[i] = a[i] + b[i]
	}
}

func applyFunc[T any](f func(a, b T) T, dst, a, b []T) {
	for i := range dst {
		dst[i] = f(a[i], b[i])
	}
}
