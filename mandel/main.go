// Mandel draws the Mandelbrot set. Rank 0 hands out tiles on demand, and writes the picture,
// whose bytes depend neither on the number of ranks nor on how they are connected.
package main

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"

	"github.com/mpiwire/mpiwire/device"
	"github.com/mpiwire/mpiwire/internal/cli"
	"github.com/mpiwire/mpiwire/internal/launch"
)

const usage = `Usage: mandel [flags]

Draws the Mandelbrot set. With no job in the environment, it starts a worker for each processor.
Under mpiwire run -keep-going, a dead worker's tiles go to the others.`

const (
	maxSide       = 1 << 15
	maxIterations = 1 << 30
)

func main() {
	launch.ServeIfAgent()
	v := view{Width: 1600, Height: 1000, X: -0.7453, Y: 0.1127}
	flags := cli.NewFlags("mandel", usage)
	out := flags.String("o", "mandel.png", "the picture `file`")
	owners := flags.String("owners", "", "also write this `file`: the picture, tinted by the rank that drew each tile")
	flags.Func("size", "`WIDTHxHEIGHT` in pixels, or one number for a square (default 1600x1000)", v.setSize)
	flags.Func("center", "the point in the middle, as `x,y` (default -0.7453,0.1127)", v.setCenter)
	flags.Func("centre", "the same as -center", v.setCenter)
	flags.Float64Var(&v.Zoom, "zoom", 250, "the magnification; 1 shows the whole set")
	flags.IntVar(&v.Iterations, "iterations", 1500, "the most iterations for a point")
	cli.Parse(flags, os.Args[1:])
	if !(v.Zoom > 0) || math.IsInf(v.Zoom, 0) || v.Iterations < 1 || v.Iterations > maxIterations {
		cli.Misuse(flags, fmt.Errorf("-zoom must be above 0, and -iterations from 1 to %d", maxIterations))
	}
	if *out == "" || filepath.Clean(*out) == filepath.Clean(*owners) {
		cli.Misuse(flags, errors.New("-o needs a file, and -owners another"))
	}
	for _, path := range []string{*out, *owners} {
		if ending := filepath.Ext(path); ending != "" && !strings.EqualFold(ending, ".png") {
			cli.Misuse(flags, fmt.Errorf("%s would hold a PNG, so it should end in .png", path))
		}
	}
	launch.Self(runtime.GOMAXPROCS(0) + 1)
	device.Main(func(c *device.Comm) error {
		if c.Rank() != 0 {
			return work(c)
		}
		if err := cli.Writable(*out, *owners); err != nil {
			return err
		}
		f := newFarm(c, v)
		if err := f.run(); err != nil {
			return err
		}
		return f.report(*out, *owners)
	})
}

func (v *view) setSize(text string) error {
	width, height, both := strings.Cut(strings.ToLower(text), "x")
	if !both {
		height = width
	}
	v.Width, _ = strconv.Atoi(strings.TrimSpace(width)) // 0 if it is no number
	v.Height, _ = strconv.Atoi(strings.TrimSpace(height))
	if min(v.Width, v.Height) < 1 || max(v.Width, v.Height) > maxSide {
		return fmt.Errorf("give a width and a height from 1 to %d, such as 800x600", maxSide)
	}
	return nil
}

func (v *view) setCenter(text string) error {
	x, y, _ := strings.Cut(text, ",")
	var xErr, yErr error
	v.X, xErr = strconv.ParseFloat(strings.TrimSpace(x), 64)
	v.Y, yErr = strconv.ParseFloat(strings.TrimSpace(y), 64)
	if xErr != nil || yErr != nil || math.IsNaN(v.X+v.Y) || math.IsInf(v.X+v.Y, 0) {
		return errors.New("give two numbers, such as -0.75,0.1")
	}
	return nil
}
