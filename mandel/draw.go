package main

import (
	"image"
	"math"
)

const (
	tileSide = 64
	// Each pixel is the mean of samples × samples points.
	samples = 2
	// An orbit has escaped when its norm is past this.
	escape = 1 << 16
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
			var points [samples * samples]orbit
			for s := range points {
				points[s].re = v.X + float64((float64(x*samples+s%samples)-float64(v.Width*samples-1)/2)*step)
				points[s].im = v.Y - float64((float64(y*samples+s/samples)-float64(v.Height*samples-1)/2)*step)
			}
			sum := v.mean(&points)
			copy(into[y-bounds.Min.Y][4*(x-bounds.Min.X):], []byte{byte(sum[0]), byte(sum[1]), byte(sum[2]), 255})
		}
	}
}

// orbit is a point, and where iterating has taken it.
type orbit struct{ re, im, x, y float64 }

// The conversions keep a compiler from fusing operations, which would give other processors other orbits.
func (o orbit) norm() float64 { return float64(o.x*o.x) + float64(o.y*o.y) }

func (o orbit) next() orbit {
	return orbit{o.re, o.im, float64(o.x*o.x) - float64(o.y*o.y) + o.re, float64(2*o.x*o.y) + o.im}
}

// mean returns the mean colour of a pixel's points. Each step of an orbit waits for the one
// before, so the four go side by side until one of them may have escaped.
func (v view) mean(points *[samples * samples]orbit) (rgb [3]float64) {
	a, b, c, d, steps := points[0], points[1], points[2], points[3], 0
	for ; steps < v.Iterations && (a.norm()+b.norm())+(c.norm()+d.norm()) <= escape; steps++ {
		a, b, c, d = a.next(), b.next(), c.next(), d.next()
	}
	for _, o := range [...]orbit{a, b, c, d} {
		for i, channel := range v.color(o, steps) {
			rgb[i] += channel / (samples * samples)
		}
	}
	return rgb
}

// color follows an orbit on from that many steps. It is black inside the set.
func (v view) color(o orbit, steps int) [3]float64 {
	for ; steps < v.Iterations; steps, o = steps+1, o.next() {
		if norm := o.norm(); norm > escape {
			smooth := float64(steps) + 2 - math.Log2(math.Log2(min(norm, math.MaxFloat64))/2)
			return gradient(math.Log2(max(smooth, 1)) * 0.62)
		}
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
