// Jacobi solves Laplace's equation on a square plate whose top edge is hot. Each rank has a band
// of rows, and computes the inside of its band while the rows at its edges travel.
//
//	mpiwire run -n 4 ./examples/jacobi -size 512 -check
package main

import (
	"errors"
	"flag"
	"fmt"
	"math"
	"slices"

	"github.com/mpiwire/mpiwire/device"
)

func main() {
	size := flag.Int("size", 256, "points on a side")
	steps := flag.Int("steps", 1000, "iterations")
	check := flag.Bool("check", false, "compare with a serial run, bit for bit")
	flag.Parse()
	device.Main(func(c *device.Comm) error {
		plate, change, err := solve(c, *size, *steps)
		if err != nil || c.Rank() != 0 {
			return err
		}
		fmt.Printf("after %d steps on %d ranks, the largest change is %.3g\n", *steps, c.Size(), change)
		if !*check {
			return nil
		}
		if !slices.Equal(plate, solveSerially(*size, *steps)) {
			return errors.New("the result differs from the serial run's")
		}
		fmt.Println("the result equals the serial run's")
		return nil
	})
}

// band is rows 1 to rows of the plate's part. Rows 0 and rows+1 are the halo.
type band struct {
	width, rows int
	now, next   []float64
}

func newBand(width, rows int, top bool) *band {
	b := &band{width: width, rows: rows, now: make([]float64, width*(rows+2))}
	for x := 0; top && x < width; x++ {
		b.now[x] = 100
	}
	b.next = slices.Clone(b.now)
	return b
}

func (b *band) row(y int) []float64 { return b.now[y*b.width:][:b.width] }

func (b *band) inside() []float64 { return b.now[b.width:][:b.rows*b.width] }

// relax computes rows first to last, and returns the largest change.
func (b *band) relax(first, last int) (change float64) {
	for y := first; y <= last; y++ {
		above, here, below, out := b.row(y-1), b.row(y), b.row(y+1), b.next[y*b.width:]
		for x := 1; x < b.width-1; x++ {
			out[x] = (above[x] + below[x] + here[x-1] + here[x+1]) / 4
			if d := math.Abs(out[x] - here[x]); d > change {
				change = d
			}
		}
	}
	return change
}

// solve returns the whole plate on rank 0, and the largest change of the last step.
func solve(c *device.Comm, size, steps int) (plate []float64, change float64, err error) {
	rank, ranks := c.Rank(), c.Size()
	if size < ranks {
		return nil, 0, fmt.Errorf("%d rows are too few for %d ranks", size, ranks)
	}
	b := newBand(size, size*(rank+1)/ranks-size*rank/ranks, rank == 0)
	up, down := rank-1, rank+1
	if rank == 0 {
		up = device.ProcNull
	}
	if rank == ranks-1 {
		down = device.ProcNull
	}
	for range steps {
		halo := [...]device.Request{
			c.Irecv(device.Bytes(b.row(0)), up, 0),
			c.Irecv(device.Bytes(b.row(b.rows+1)), down, 0),
			c.Isend(device.Bytes(b.row(1)), up, 0),
			c.Isend(device.Bytes(b.row(b.rows)), down, 0),
		}
		change = b.relax(2, b.rows-1) // needs no halo
		if err := device.WaitAll(halo[:]...); err != nil {
			return nil, 0, err
		}
		change = max(change, b.relax(1, 1), b.relax(b.rows, b.rows))
		b.now, b.next = b.next, b.now
	}
	if err := device.Allreduce(c, device.One(&change), device.One(&change), device.Max); err != nil {
		return nil, 0, err
	}
	plate, _, err = device.Gather(c, nil, b.inside(), 0)
	return plate, change, err
}

func solveSerially(size, steps int) []float64 {
	b := newBand(size, size, true)
	for range steps {
		b.relax(1, size)
		b.now, b.next = b.next, b.now
	}
	return b.inside()
}
