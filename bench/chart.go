package main

import (
	"errors"
	"fmt"
	"image/color"
	"math"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"

	"github.com/mpiwire/mpiwire/internal/picture"
)

// drawChart draws the first suite's ratios as bars from parity, on a scale of doublings.
func drawChart(path string, rows []*row) error {
	var names []string
	var wins, losses plotter.Values
	var figures plotter.XYLabels
	for _, r := range slices.Backward(rows) {
		if _, ratio := r.best(); ratio > 0 && r.Suite == rows[0].Suite {
			doublings := math.Log2(ratio)
			figures.XYs = append(figures.XYs, plotter.XY{X: max(doublings, 0) + 0.04, Y: float64(len(names))})
			figures.Labels = append(figures.Labels, fmt.Sprintf("%.2f×", ratio))
			names, wins, losses = append(names, r.Name), append(wins, max(doublings, 0)), append(losses, min(doublings, 0))
		}
	}
	if names == nil {
		return errors.New("-chart needs a row that a peer has run")
	}
	p := plot.New()
	p.Title.Text = "mpiwire against the fastest other MPI library in each row"
	p.X.Label.Text = "that library's time over mpiwire's: right of 1× mpiwire is faster, left of it slower"
	p.X.Tick.Marker = plot.TickerFunc(func(low, high float64) (ticks []plot.Tick) {
		for x := math.Ceil(low); x <= high; x++ {
			ticks = append(ticks, plot.Tick{Value: x, Label: fmt.Sprintf("%g×", math.Exp2(x))})
		}
		return ticks
	})
	grid := picture.Grid()
	grid.Horizontal.Width = 0
	p.Add(grid)
	for i, values := range []plotter.Values{wins, losses} {
		bars, err := plotter.NewBarChart(values, 10)
		if err != nil {
			return err
		}
		bars.Horizontal, bars.LineStyle.Width = true, 0
		bars.Color = []color.RGBA{{R: 24, G: 104, B: 176, A: 255}, {R: 208, G: 80, B: 40, A: 255}}[i]
		p.Add(bars)
	}
	labels, err := plotter.NewLabels(figures)
	if err != nil {
		return err
	}
	for i := range labels.TextStyle {
		labels.TextStyle[i].YAlign = text.YCenter
	}
	p.Add(labels)
	p.NominalY(names...)
	p.X.Min, p.X.Max = min(p.X.Min, -0.3), max(p.X.Max, 1.1)
	return picture.Save(path, 8*vg.Inch, vg.Length(90+15*len(names)), p)
}
