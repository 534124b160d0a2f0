package main

import (
	"image"
	"math"
)

const (
	tileSide = 64
	// Each pixel is the mean of samples × samples points.
	samples = 2
)

// view is the part of the plane that the picture shows.
type view struct {
	Width, Height int
	X, Y, Zoom    float64
	Iterations    int
}

func (v view) columns() int { return (v.Width + tileSide - 1) / tileSide }

func (v view) tiles() int { return v.columns() * ((v.Height + tileSide - 1) / tileSide) }

func (v view) bounds(tile int) image.Rectangle {
	x, y := tile%v.columns()*tileSide, tile/v.columns()*tileSide
	return image.Rect(x, y, min(x+tileSide, v.Width), min(y+tileSide, v.Height))
}

// pixels is a tile's RGBA bytes, by row.
type pixels [tileSide][4 * tileSide]byte

func (v view) draw(tile int, into *pixels) {
	bounds := v.bounds(tile)
	step := 3 / v.Zoom / float64(min(v.Width, v.Height)) / samples
	for y := bounds.Min.Y; y < bounds.Max.Y; y++ {
		for x := bounds.Min.X; x < bounds.Max.X; x++ {
			var sum [3]float64
			for s := range samples * samples {
				re := v.X + float64((float64(x*samples+s%samples)-float64(v.Width*samples-1)/2)*step)
				im := v.Y - float64((float64(y*samples+s/samples)-float64(v.Height*samples-1)/2)*step)
				for i, channel := range v.color(re, im) {
					sum[i] += channel / (samples * samples)
				}
			}
			copy(into[y-bounds.Min.Y][4*(x-bounds.Min.X):], []byte{byte(sum[0]), byte(sum[1]), byte(sum[2]), 255})
		}
	}
}

// color is black inside the set. The conversions keep a compiler from fusing operations, which
// would give other processors other orbits.
func (v view) color(re, im float64) [3]float64 {
	const escape = 1 << 16
	var x, y float64
	for n := range v.Iterations {
		xx, yy := float64(x*x), float64(y*y)
		if xx+yy > escape {
			smooth := float64(n) + 2 - math.Log2(math.Log2(min(xx+yy, math.MaxFloat64))/2)
			return gradient(math.Log2(max(smooth, 1)) * 0.62)
		}
		x, y = xx-yy+re, float64(2*x*y)+im
	}
	return [3]float64{}
}

// gradient goes round once for each unit of t.
func gradient(t float64) (rgb [3]float64) {
	stops := [...][3]float64{{6, 12, 60}, {24, 96, 176}, {226, 244, 248}, {250, 176, 44}, {110, 24, 28}}
	position := (t - math.Floor(t)) * float64(len(stops))
	i := int(position)
	from, to, part := stops[i%len(stops)], stops[(i+1)%len(stops)], position-float64(i)
	for channel := range rgb {
		rgb[channel] = from[channel] + float64((to[channel]-from[channel])*part)
	}
	return rgb
}
