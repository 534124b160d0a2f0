package main

import (
	"math"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"github.com/mpiwire/mpiwire/device"
)

const (
	trials     = 3
	minRepeats = 3
	maxSamples = 20_000
)

// point is the result at one size. Times are one way.
type point struct {
	Bytes    int     `json:"bytes"`
	Repeats  int     `json:"repeats"`
	Seconds  float64 `json:"seconds"`
	Mbps     float64 `json:"mbps"`
	Messages float64 `json:"messages_per_second"`
	P50      float64 `json:"p50_seconds"`
	P99      float64 `json:"p99_seconds"`
	P999     float64 `json:"p999_seconds"`
	Max      float64 `json:"max_seconds"`

	histogram *hdrhistogram.Histogram
}

// meter times an exercise. All the ranks of together keep in step, and report their slowest pair.
type meter struct {
	*exercise
	together *device.Comm
}

// timesHere says whose clock counts.
func (m meter) timesHere() bool { return m.leads != m.stream }

// run returns the seconds that a number of steps took.
func (m meter) run(steps int, each *hdrhistogram.Histogram) float64 {
	m.note(m.together.Barrier())
	m.prepare(steps)
	start := time.Now()
	var before time.Duration
	for i := 0; i < steps && m.err == nil; i++ {
		if m.step(i); each != nil {
			now := time.Since(start)
			_ = each.RecordValue(min(int64(now-before)/int64(m.legs()), each.HighestTrackableValue())) // in range
			before = now
		}
	}
	seconds := []float64{time.Since(start).Seconds()}
	if !m.timesHere() {
		seconds[0] = 0
	}
	if m.err == nil {
		m.note(device.Allreduce(m.together, seconds, seconds, device.Max))
	}
	return seconds[0]
}

// warmUp gives the kernel time to move a pair that has just woken each other to two processors.
func (m meter) warmUp() {
	const enough = 0.05 // seconds
	m.setSize(1)
	for spent := 0.0; spent < enough && m.err == nil; {
		spent += m.run(100, nil)
	}
}

// calibrate returns the repeats that fill a trial.
func (m meter) calibrate() int {
	m.run(1, nil)
	if m.repeats > 0 {
		return m.repeats
	}
	for steps := 1; m.err == nil; steps *= 4 {
		if seconds := m.run(steps, nil); seconds > m.trial.Seconds()/20 {
			return min(max(int(float64(steps)*m.trial.Seconds()/seconds), minRepeats), maxBurst)
		}
	}
	return 0
}

func (m meter) measure(size int) (point, error) {
	m.setSize(size)
	p := point{Bytes: size, Repeats: m.calibrate(), Seconds: math.Inf(1)}
	for i := 0; i < trials && m.err == nil; i++ {
		p.Seconds = min(p.Seconds, m.run(p.Repeats, nil)/float64(p.Repeats*m.legs()))
	}
	p.Messages = 1 / p.Seconds
	if m.bothWays {
		p.Bytes, p.Messages = 2*size, 2*p.Messages
	}
	p.Mbps = float64(p.Bytes) * 8 / (1 << 20) / p.Seconds
	if m.err == nil && !m.matrix && !m.integrity {
		m.sample(&p)
	}
	return p, m.err
}

// sample takes the distribution, in a pass of its own so that the clock does not slow the trials.
func (m meter) sample(p *point) {
	h := hdrhistogram.New(1, int64(time.Minute), 2)
	m.run(min(p.Repeats, maxSamples), h)
	var counts []int64
	if snapshot := h.Export(); m.err == nil {
		if counts = snapshot.Counts; !m.timesHere() {
			clear(counts)
		}
		m.note(device.Reduce(m.together, counts, counts, device.Sum, 0))
		h = hdrhistogram.Import(snapshot)
	}
	seconds := func(nanoseconds int64) float64 { return float64(nanoseconds) / 1e9 }
	p.histogram, p.Max = h, seconds(h.Max())
	p.P50, p.P99, p.P999 = seconds(h.ValueAtQuantile(50)), seconds(h.ValueAtQuantile(99)), seconds(h.ValueAtQuantile(99.9))
}
