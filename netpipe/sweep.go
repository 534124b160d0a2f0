package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/HdrHistogram/hdrhistogram-go"

	"github.com/mpiwire/mpiwire/device"
)

// sweep is a whole run.
type sweep struct {
	Hosts     []string `json:"hosts"`
	Transport string   `json:"transport"`
	Pairs     int      `json:"pairs"`
	Points    []point  `json:"points"`
}

func runSweep(c *device.Comm, o *options) error {
	color := -1
	if o.pairs {
		color = c.Rank() % (c.Size() / 2)
	} else if c.Rank() == 0 || c.Rank() == c.Size()-1 {
		color = 0
	}
	together, err := c.Split(min(color, 0), 0)
	if err != nil {
		return err
	}
	pair, err := c.Split(color, 0)
	if pair == nil {
		return err
	}
	s, err := describe(together, pair)
	if err != nil {
		return err
	}
	m := meter{newExercise(pair, o), together}
	if c.Rank() != 0 {
		return m.sweep(func(int, point) error { return nil })
	}
	return s.record(m)
}

func describe(together, pair *device.Comm) (*sweep, error) {
	s := &sweep{Pairs: together.Size() / 2}
	for _, peer := range together.Stats() {
		s.Hosts = append(s.Hosts, peer.Host)
	}
	transports, _, err := device.Allgather(together, nil, []device.Transport{pair.Transport(1 - pair.Rank())})
	slices.Sort(transports)
	var names []string
	for _, transport := range slices.Compact(transports) {
		names = append(names, transport.String())
	}
	s.Transport = strings.Join(names, " and ")
	return s, err
}

func (s *sweep) title() string {
	if s.Pairs > 1 {
		hosts := slices.Compact(slices.Sorted(slices.Values(s.Hosts)))
		return fmt.Sprintf("%d pairs at once on %s over %s", s.Pairs, strings.Join(hosts, ", "), s.Transport)
	}
	return fmt.Sprintf("%s to %s over %s", s.Hosts[0], s.Hosts[1], s.Transport)
}

func (m meter) sweep(each func(size int, p point) error) error {
	m.warmUp()
	for _, size := range m.sizes() {
		p, err := m.measure(size)
		if err == nil {
			err = each(size, p)
		}
		if err != nil || p.Seconds >= 1 {
			return err
		}
	}
	return nil
}

// record is rank 0's part: it writes each row as it is measured, and the rest at the end.
func (s *sweep) record(m meter) error {
	heading := os.Stdout
	if m.json {
		heading = os.Stderr
	}
	_, _ = fmt.Fprintln(heading, "netpipe:", s.title())
	out, err := os.Create(m.out)
	if err != nil {
		return err
	}
	err = m.sweep(func(size int, p point) error {
		progress := fmt.Sprintf(" %8.2f Mbps in %10.2f usec", p.Mbps, p.Seconds*1e6)
		row := fmt.Sprintf("%8d %f %12.8f", p.Bytes, p.Mbps, p.Seconds)
		if m.integrity {
			progress, row = " Integrity check passed", fmt.Sprintf("%8d %d", p.Bytes, p.Repeats)
		}
		fmt.Fprintf(os.Stderr, "%3d: %7d bytes %6d times --> %s\n", len(s.Points), size, p.Repeats, progress)
		s.Points = append(s.Points, p)
		_, err := fmt.Fprintln(out, row)
		return err
	})
	if err := errors.Join(err, out.Close()); err != nil || m.integrity {
		return err
	}
	return errors.Join(s.writeHistograms(m.hdr), plotCurves(m.plot, s.title(), s.curves()), s.print(m.json))
}

func printJSON[T sweep | matrix](result *T) error {
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	return encoder.Encode(result)
}

func (s *sweep) print(asJSON bool) error {
	if asJSON {
		return printJSON(s)
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', tabwriter.AlignRight)
	heading := "bytes\tµs\tMB/s\tmessages/s\tp50 µs\tp99 µs\tp99.9 µs\tmax µs\t"
	if s.Pairs > 1 {
		heading += "all pairs MB/s\t"
	}
	_, _ = fmt.Fprintln(table, heading)
	for _, p := range s.Points {
		row := fmt.Sprintf("%d\t%.3f\t%.1f\t%.0f\t%.3f\t%.3f\t%.3f\t%.3f\t",
			p.Bytes, p.Seconds*1e6, p.megabytesPerSecond(), p.Messages, p.P50*1e6, p.P99*1e6, p.P999*1e6, p.Max*1e6)
		if s.Pairs > 1 {
			row += fmt.Sprintf("%.1f\t", p.megabytesPerSecond()*float64(s.Pairs))
		}
		_, _ = fmt.Fprintln(table, row)
	}
	return table.Flush()
}

func (p point) megabytesPerSecond() float64 { return float64(p.Bytes) / p.Seconds / 1e6 }

// writeHistograms logs one histogram of nanoseconds for each size, tagged with the size.
func (s *sweep) writeHistograms(path string) error {
	if path == "" {
		return nil
	}
	var log bytes.Buffer
	writer := hdrhistogram.NewHistogramLogWriter(&log)
	err := errors.Join(writer.OutputLogFormatVersion(), writer.OutputLegend())
	for _, p := range s.Points {
		p.histogram.SetTag(fmt.Sprint(p.Bytes))
		err = errors.Join(err, writer.OutputIntervalHistogram(p.histogram))
	}
	return errors.Join(err, os.WriteFile(path, log.Bytes(), 0o666))
}

func (s *sweep) curves() []curve {
	tail := curve{name: "99th percentile", latencyOnly: true}
	for _, p := range s.Points {
		tail.points = append(tail.points, point{Bytes: p.Bytes, Seconds: max(p.P99, 1e-9)})
	}
	return []curve{{name: "mean of the best trial", points: s.Points}, tail}
}
