package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strconv"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/vg"

	"github.com/mpiwire/mpiwire/internal/cli"
	"github.com/mpiwire/mpiwire/internal/picture"
)

type curve struct {
	name        string
	points      []point
	latencyOnly bool
}

func plotFiles(args []string) {
	flags := cli.NewFlags("netpipe plot", "Usage: netpipe plot [-o FILE] NP.OUT...\n\nDraws the runs' latency and bandwidth in one picture.")
	out := flags.String("o", "np.png", "the picture `file`, .png or .svg")
	flags.StringVar(out, "plot", "np.png", "the same as -o")
	var paths []string
	for _ = flags.Parse(args); flags.NArg() > 0; _ = flags.Parse(flags.Args()[1:]) { // it exits on an error
		paths = append(paths, flags.Arg(0))
	}
	if len(paths) == 0 {
		cli.Misuse(flags, errors.New("name at least one output file of netpipe"))
	}
	cli.Check(flags, errors.Join(picture.CheckName(*out), cli.Writable(*out)))
	var curves []curve
	for _, path := range paths {
		file, err := os.Open(path)
		cli.Check(flags, err)
		points, err := readPoints(file)
		if _ = file.Close(); err != nil {
			cli.Check(flags, fmt.Errorf("%s: %w", path, err))
		}
		curves = append(curves, curve{name: path, points: points})
	}
	cli.Check(flags, plotCurves(*out, "", curves))
	fmt.Println("wrote", *out)
}

// readPoints reads np.out. It takes the time from the Mbps, which have more digits.
func readPoints(file io.Reader) (points []point, err error) {
	lines := bufio.NewScanner(file)
	for number := 1; lines.Scan(); number++ {
		row, _, _ := strings.Cut(strings.TrimPrefix(lines.Text(), "\ufeff"), "#")
		fields := strings.Fields(row)
		if len(fields) == 0 {
			continue
		}
		var p point
		if len(fields) == 3 {
			p.Bytes, _ = strconv.Atoi(fields[0]) // 0 if it is no number
			p.Mbps, _ = strconv.ParseFloat(fields[1], 64)
			p.Seconds = float64(p.Bytes) * 8 / (1 << 20) / p.Mbps
		}
		if p.Bytes <= 0 || p.Bytes > 2*maxSize || !(p.Seconds > 1e-12 && p.Seconds < 1e6) {
			return nil, fmt.Errorf("line %d, %.60q, is not bytes, Mbps and seconds", number, row)
		}
		points = append(points, p)
	}
	if len(points) == 0 && lines.Err() == nil {
		return nil, errors.New("it has no rows")
	}
	return points, lines.Err()
}

func plotCurves(path, title string, curves []curve) error {
	if path == "" {
		return nil
	}
	if title != "" {
		title = ": " + title
	}
	latency, bandwidth := logPlot("Latency"+title, "one-way time, µs (lower is better)"), logPlot("Bandwidth"+title, "MB/s (higher is better)")
	for i, c := range curves {
		err := addCurve(latency, i, c, func(p point) float64 { return p.Seconds * 1e6 })
		if err == nil && !c.latencyOnly {
			err = addCurve(bandwidth, i, c, point.megabytesPerSecond)
		}
		if err != nil {
			return err
		}
	}
	for _, p := range []*plot.Plot{latency, bandwidth} {
		p.X.Min, p.X.Max = p.X.Min/1.2, p.X.Max*1.2
		p.Y.Min, p.Y.Max = math.Pow(10, math.Floor(math.Log10(p.Y.Min))), math.Pow(10, math.Floor(math.Log10(p.Y.Max))+1)
	}
	return picture.Save(path, 12*vg.Inch, 5*vg.Inch, latency, bandwidth)
}

func logPlot(title, unit string) *plot.Plot {
	p := plot.New()
	p.Title.Text, p.X.Label.Text, p.Y.Label.Text = title, "message size", unit
	p.X.Scale, p.Y.Scale = plot.LogScale{}, plot.LogScale{}
	p.X.Tick.Marker, p.Y.Tick.Marker = plot.TickerFunc(sizeTicks), plot.LogTicks{Prec: -1}
	p.Legend.Top, p.Legend.Left = true, true
	p.Add(picture.Grid())
	return p
}

func addCurve(p *plot.Plot, index int, c curve, figure func(point) float64) error {
	xys := make(plotter.XYs, len(c.points))
	for i, point := range c.points {
		xys[i] = plotter.XY{X: float64(point.Bytes), Y: figure(point)}
	}
	line, dots, err := plotter.NewLinePoints(xys)
	if err != nil {
		return err
	}
	line.Color, line.Width = plotutil.DarkColors[(index+2)%len(plotutil.DarkColors)], 1.5
	dots.Color, dots.Radius, dots.Shape = line.Color, 1.2, plotutil.Shape(5)
	p.Add(line, dots)
	p.Legend.Add(c.name, line)
	return nil
}

func sizeTicks(low, high float64) (ticks []plot.Tick) {
	every := 1 + int(math.Log2(high/low))/8
	for power := 0; float64(int(1)<<power) <= high; power++ {
		tick := plot.Tick{Value: float64(int(1) << power)}
		if power%every == 0 {
			tick.Label = cli.Bytes(1 << power)
		}
		if tick.Value >= low {
			ticks = append(ticks, tick)
		}
	}
	return ticks
}
