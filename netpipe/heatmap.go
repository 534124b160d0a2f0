package main

import (
	"fmt"
	"image/color"
	"math"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"

	"github.com/mpiwire/mpiwire/internal/cli"
	"github.com/mpiwire/mpiwire/internal/picture"
)

// maxLabelled is the most ranks whose cells have room for figures.
const maxLabelled = 16

// badness is a grid of logarithms, higher for a worse link.
type badness [][]float64

func (b badness) Dims() (int, int)   { return len(b), len(b) }
func (b badness) Z(c, r int) float64 { return b[c][r] }
func (b badness) X(c int) float64    { return float64(c) }
func (b badness) Y(r int) float64    { return float64(r) }

// shades run from cream to a red on which black text can still be read.
type shades struct{}

func (shades) Colors() (colors []color.Color) {
	for step := range uint8(8) {
		colors = append(colors, color.RGBA{R: 255, G: 250 - 21*step, B: 205 - 18*step, A: 255})
	}
	return colors
}

func (m *matrix) plot(path string) error {
	if path == "" {
		return nil
	}
	latency, err := m.heatMap("One-way time at "+cli.Bytes(m.LatencyBytes)+", µs", "%.2f", 1, func(l link) float64 { return l.Seconds * 1e6 })
	if err != nil {
		return err
	}
	bandwidth, err := m.heatMap("Bandwidth at "+cli.Bytes(m.BandwidthBytes)+", MB/s", "%.0f", -1, func(l link) float64 { return l.MBps })
	if err != nil {
		return err
	}
	side := vg.Length(min(max(5, 0.65*float64(len(m.Hosts))), 16)) * vg.Inch
	return picture.Save(path, 2*side, side, latency, bandwidth)
}

// heatMap draws one figure of each link. worse is 1 if more of it is worse, and -1 if less is.
func (m *matrix) heatMap(title, format string, worse float64, figure func(link) float64) (*plot.Plot, error) {
	n := len(m.Hosts)
	grid, names := make(badness, n), make([]string, n)
	for rank := range grid {
		grid[rank], names[rank] = make([]float64, n), fmt.Sprintf("%d %s", rank, m.Hosts[rank])
		grid[rank][rank] = math.NaN()
	}
	var cells plotter.XYLabels
	for _, l := range m.Links {
		for _, at := range [][2]int{{l.From, l.To}, {l.To, l.From}} {
			grid[at[0]][at[1]] = worse * math.Log2(figure(l))
			cells.XYs = append(cells.XYs, plotter.XY{X: float64(at[0]), Y: float64(at[1])})
			cells.Labels = append(cells.Labels, fmt.Sprintf("%v\n"+format, l.Transport, figure(l)))
		}
	}
	heat := plotter.NewHeatMap(grid, shades{})
	heat.NaN, heat.Max = color.Gray{Y: 235}, max(heat.Max, heat.Min+2) // noise alone should not look red
	p := plot.New()
	p.Title.Text, p.X.Label.Text, p.Y.Label.Text = title+" (redder is worse)", "rank and host", "rank and host"
	p.Add(heat)
	p.NominalX(names...)
	p.NominalY(names...)
	p.X.Tick.Label.Rotation, p.X.Tick.Label.XAlign, p.X.Tick.Label.YAlign = math.Pi/4, text.XRight, text.YCenter
	if n > maxLabelled {
		return p, nil
	}
	labels, err := plotter.NewLabels(cells)
	if err != nil {
		return nil, err
	}
	for i := range labels.TextStyle {
		labels.TextStyle[i].XAlign, labels.TextStyle[i].YAlign = text.XCenter, text.YCenter
	}
	p.Add(labels)
	return p, nil
}
