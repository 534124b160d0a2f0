package main

import (
	"errors"
	"fmt"
	"os"
	"text/tabwriter"

	"github.com/mpiwire/mpiwire/device"
	"github.com/mpiwire/mpiwire/internal/cli"
)

// matrix holds every pair's figures.
type matrix struct {
	Hosts          []string `json:"hosts"`
	LatencyBytes   int      `json:"latency_bytes"`
	BandwidthBytes int      `json:"bandwidth_bytes"`
	Links          []link   `json:"links"`
}

type link struct {
	From      int       `json:"from"`
	To        int       `json:"to"`
	Transport transport `json:"transport"`
	Seconds   float64   `json:"seconds"`
	MBps      float64   `json:"megabytes_per_second"`
}

type transport struct{ device.Transport }

func (t transport) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

func runMatrix(c *device.Comm, o *options) error {
	var mine []link
	for from := range c.Size() {
		for to := from + 1; to < c.Size(); to++ {
			color := -1
			if c.Rank() == from || c.Rank() == to {
				color = 0
			}
			pair, err := c.Split(color, 0) // the others sleep in here, so each pair has the machines to itself
			if err != nil {
				return err
			}
			if pair == nil {
				continue
			}
			m := meter{newExercise(pair, o), pair}
			m.warmUp()
			small, _ := m.measure(o.low)
			large, err := m.measure(o.high) // it repeats any earlier error
			if err != nil {
				return err
			}
			if c.Rank() == from {
				mine = append(mine, link{from, to, transport{c.Transport(to)}, small.Seconds, large.megabytesPerSecond()})
			}
		}
	}
	links, _, err := device.Gather(c, nil, mine, 0)
	if err != nil || c.Rank() != 0 {
		return err
	}
	m := &matrix{LatencyBytes: o.low, BandwidthBytes: o.high, Links: links}
	for _, peer := range c.Stats() {
		m.Hosts = append(m.Hosts, peer.Host)
	}
	return errors.Join(m.plot(o.plot), m.print(o.json))
}

func (m *matrix) print(asJSON bool) error {
	if asJSON {
		return printJSON(m)
	}
	fmt.Printf("netpipe: every pair of %d ranks; latency at %s, bandwidth at %s\n",
		len(m.Hosts), cli.Bytes(m.LatencyBytes), cli.Bytes(m.BandwidthBytes))
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', tabwriter.AlignRight)
	_, _ = fmt.Fprintln(table, "rank\thost\trank\thost\ttransport\tµs\tMB/s\t")
	for _, l := range m.Links {
		_, _ = fmt.Fprintf(table, "%d\t%s\t%d\t%s\t%v\t%.3f\t%.1f\t\n", l.From, m.Hosts[l.From], l.To, m.Hosts[l.To], l.Transport, l.Seconds*1e6, l.MBps)
	}
	return table.Flush()
}
