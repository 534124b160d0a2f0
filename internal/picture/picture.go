// Package picture writes the commands' plots.
package picture

import (
	"errors"
	"fmt"
	"image/color"
	"os"
	"path/filepath"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

func init() {
	plot.DefaultFont = font.Font{Typeface: "Liberation", Variant: "Sans"}
	plotter.DefaultFont = plot.DefaultFont
}

func format(path string) string { return strings.ToLower(strings.TrimPrefix(filepath.Ext(path), ".")) }

// CheckName fails unless the path is empty or Save knows its format.
func CheckName(path string) error {
	if path != "" && format(path) != "png" && format(path) != "svg" {
		return fmt.Errorf("%s ends in neither .png nor .svg", path)
	}
	return nil
}

// Grid returns light grid lines.
func Grid() *plotter.Grid {
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = color.Gray{Y: 220}, color.Gray{Y: 220}
	return grid
}

// Save draws the plots side by side.
func Save(path string, width, height vg.Length, plots ...*plot.Plot) error {
	canvas, err := draw.NewFormattedCanvas(width, height, format(path))
	if err != nil {
		return err
	}
	const pad = 12
	tiles := draw.Tiles{Rows: 1, Cols: len(plots), PadX: 2 * pad, PadTop: pad, PadBottom: pad, PadLeft: pad, PadRight: pad}
	for i, p := range plots {
		p.Draw(tiles.At(draw.New(canvas), i, 0))
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = canvas.WriteTo(file)
	return errors.Join(err, file.Close())
}
