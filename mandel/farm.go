package main

import (
	"errors"
	"fmt"
	"image"
	"os"
	"slices"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/mpiwire/mpiwire/device"
)

// tilesAhead is how many tiles a worker holds, so that it never waits for the next.
const tilesAhead = 2

const stop = -1

type order struct {
	view view
	tile int
}

type result struct {
	tile   int
	took   time.Duration
	pixels pixels
}

func (r *result) draw(o order) {
	start := time.Now()
	o.view.draw(o.tile, &r.pixels)
	r.tile, r.took = o.tile, time.Since(start)
}

func work(c *device.Comm) error {
	var o order
	var r result
	for {
		if _, err := c.Recv(device.Bytes(device.One(&o)), 0, 0); err != nil {
			return err
		}
		if o.tile == stop {
			return leave(c)
		}
		r.draw(o)
		if err := c.Send(device.Bytes(device.One(&r)), 0, 0); err != nil {
			return err
		}
	}
}

// leave finalizes. Once the tiles are in, another rank's death is no loss.
func leave(c *device.Comm) error {
	if err := c.Finalize(); !errors.As(err, new(*device.PeerError)) {
		return err
	}
	return nil
}

// farm is rank 0.
type farm struct {
	c       *device.Comm
	view    view
	picture *image.RGBA
	bar     *progressbar.ProgressBar

	waiting []int // tiles that nobody holds
	owners  []int // by tile: who drew it, or -1
	missing int
	ranks   []worker
	living  int // workers
}

type worker struct {
	holds []int
	dead  bool
	tiles int
	took  time.Duration
}

func newFarm(c *device.Comm, v view) *farm {
	f := &farm{
		c: c, view: v, picture: image.NewRGBA(image.Rect(0, 0, v.Width, v.Height)),
		owners: slices.Repeat([]int{-1}, v.tiles()), missing: v.tiles(), ranks: make([]worker, c.Size()), living: c.Size() - 1,
		bar: progressbar.NewOptions(v.tiles(), progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetDescription("tiles"),
			progressbar.OptionThrottle(50*time.Millisecond), progressbar.OptionClearOnFinish(),
			progressbar.OptionSetVisibility(term.IsTerminal(int(os.Stderr.Fd())))),
	}
	for tile := range v.tiles() {
		f.waiting = append(f.waiting, tile)
	}
	return f
}

func (f *farm) run() error {
	var r result
	f.supplyAll()
	for f.missing > 0 {
		if f.living == 0 {
			r.draw(order{f.view, f.waiting[0]})
			f.waiting = f.waiting[1:]
			f.store(&r, 0)
			continue
		}
		st, err := f.c.Recv(device.Bytes(device.One(&r)), device.AnySource, 0)
		if lost := (*device.PeerError)(nil); errors.As(err, &lost) {
			f.bury(lost)
			continue
		} else if err != nil {
			return err
		}
		// A dead worker's tiles have been handed out again, so its last results are not needed.
		if w := &f.ranks[st.Source]; !w.dead {
			w.holds = w.holds[1:]
			f.store(&r, st.Source)
			f.supply(st.Source)
		}
	}
	for rank := 1; rank < len(f.ranks); rank++ {
		f.order(rank, stop)
	}
	return nil
}

// order ignores a failure to send: the worker has died, and the next receive says so.
func (f *farm) order(rank, tile int) { _ = f.c.Send(device.Bytes([]order{{f.view, tile}}), rank, 0) }

func (f *farm) supply(rank int) {
	if w := &f.ranks[rank]; !w.dead && len(w.holds) < tilesAhead && len(f.waiting) > 0 {
		f.order(rank, f.waiting[0])
		w.holds, f.waiting = append(w.holds, f.waiting[0]), f.waiting[1:]
	}
}

func (f *farm) supplyAll() {
	for range tilesAhead {
		for rank := 1; rank < len(f.ranks); rank++ {
			f.supply(rank)
		}
	}
}

func (f *farm) bury(lost *device.PeerError) {
	w := &f.ranks[lost.Rank]
	if w.dead {
		return
	}
	fmt.Fprintf(os.Stderr, "mandel: %v; its %d tiles go to the others\n", lost, len(w.holds))
	f.waiting, w.holds, w.dead = append(f.waiting, w.holds...), nil, true
	f.living--
	f.supplyAll()
}

func (f *farm) store(r *result, rank int) {
	bounds := f.view.bounds(r.tile)
	for y := range bounds.Dy() {
		copy(f.picture.Pix[f.picture.PixOffset(bounds.Min.X, bounds.Min.Y+y):], r.pixels[y][:4*bounds.Dx()])
	}
	f.owners[r.tile] = rank
	f.missing--
	f.ranks[rank].tiles++
	f.ranks[rank].took += r.took
	_ = f.bar.Add(1) // only decoration
}
