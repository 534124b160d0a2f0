package main

import (
	"errors"
	"fmt"
	"image"
	"image/color"
	"image/draw"
	"image/png"
	"math"
	"os"
	"strconv"
	"text/tabwriter"
	"time"

	"golang.org/x/image/font"
	"golang.org/x/image/font/basicfont"
	"golang.org/x/image/math/fixed"
)

// report writes the pictures and the closing table.
func (f *farm) report(out, owners string) error {
	if err := writePNG(out, f.picture); err != nil {
		return err
	}
	if owners != "" {
		f.tint()
		if err := writePNG(owners, f.picture); err != nil {
			return err
		}
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "rank\thost\ttransport\ttiles\ttime")
	for rank, peer := range f.c.Stats() {
		w, fate := f.ranks[rank], ""
		if w.dead {
			fate = " (died)"
		}
		_, _ = fmt.Fprintf(table, "%d\t%s\t%v\t%d\t%v%s\n", rank, peer.Host, peer.Transport, w.tiles, w.took.Round(time.Millisecond), fate)
	}
	_, _ = fmt.Fprintln(table, "wrote", out)
	return errors.Join(table.Flush(), leave(f.c))
}

func writePNG(path string, picture image.Image) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	encoder := png.Encoder{CompressionLevel: png.BestSpeed}
	return errors.Join(encoder.Encode(file, picture), file.Close())
}

// tint colours each tile by the rank that drew it, and writes that rank in its corner.
func (f *farm) tint() {
	pen := font.Drawer{Dst: f.picture, Src: image.White, Face: basicfont.Face7x13}
	for tile, rank := range f.owners {
		bounds := f.view.bounds(tile)
		draw.Draw(f.picture, bounds, image.NewUniform(rankColor(rank)), image.Point{}, draw.Over)
		pen.Dot = fixed.P(bounds.Min.X+3, bounds.Min.Y+12)
		pen.DrawString(strconv.Itoa(rank))
	}
}

// rankColor steps round the colour wheel by the golden angle, so that neighbours differ most.
func rankColor(rank int) color.Color {
	const goldenAngle = 2.39996
	channel := func(third float64) uint8 {
		return uint8(115 + 115*math.Cos(float64(rank)*goldenAngle+third*2*math.Pi/3))
	}
	return color.NRGBA{R: channel(0), G: channel(1), B: channel(2), A: 150}
}
