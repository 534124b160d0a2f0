package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
)

func median(samples []float64) float64 {
	if len(samples) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(samples))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// spread is half the range, as a percentage of the median.
func spread(samples []float64) float64 {
	return 50 * (slices.Max(samples) - slices.Min(samples)) / median(samples)
}

// best returns the peer with the lowest median, and that median over ours. With no peer, the ratio is 0.
func (r *row) best() (peer string, ratio float64) {
	for name, samples := range r.Samples {
		if name != ours && name != floor && name != plain && (peer == "" || median(samples) < median(r.Samples[peer])) {
			peer = name
		}
	}
	if peer == "" {
		return "", 0
	}
	return peer, median(r.Samples[peer]) / median(r.Samples[ours])
}

// misses compares the figures as they are printed.
func (r *row) misses() bool {
	_, ratio := r.best()
	return ratio > 0 && math.Round(ratio*100) < math.Round(r.Target*100)
}

func microseconds(samples []float64) string {
	if len(samples) == 0 || samples[0] == 0 {
		return ""
	}
	value := median(samples) / 1e3
	return fmt.Sprintf("%.*f", min(max(2-int(math.Floor(math.Log10(value))), 0), 4), value)
}

// cells returns one suite's table, without the columns that are empty.
func cells(rows []*row, contenders []contender) [][]string {
	heading := []string{rows[0].Suite + ", µs", ours, "spread"}
	for _, c := range contenders[1:] {
		heading = append(heading, c.name)
	}
	table := [][]string{append(heading, "bare socket", "cache line", "best peer", "ratio", plain, "times that", "target")}
	for _, r := range rows {
		line := []string{r.Name, microseconds(r.Samples[ours]), fmt.Sprintf("±%.0f%%", spread(r.Samples[ours]))}
		for _, c := range contenders[1:] {
			line = append(line, microseconds(r.Samples[c.name]))
		}
		var ratioText, target string
		peer, ratio := r.best()
		if ratio > 0 {
			peer, ratioText = peer[:strings.LastIndexByte(peer, ' ')], fmt.Sprintf("%.2f", ratio)
			if r.misses() {
				target = fmt.Sprintf("%.3g missed", r.Target)
			} else if r.Target > 0 {
				target = fmt.Sprintf("%.3g", r.Target)
			}
		}
		var slowdown string
		if r.Baseline != "" {
			times := median(r.Samples[ours]) / median(r.Samples[plain])
			if slowdown = fmt.Sprintf("%.2f", times); r.Target > 0 {
				target = fmt.Sprintf("%.3g", r.Target) + map[bool]string{true: " missed"}[math.Round(times*100) > math.Round(r.Target*100)]
			}
		}
		table = append(table, append(line, microseconds(r.Samples[floor]), microseconds([]float64{r.Line}),
			peer, ratioText, microseconds(r.Samples[plain]), slowdown, target))
	}
	for column := len(table[0]) - 1; column >= 0; column-- {
		if !slices.ContainsFunc(table[1:], func(line []string) bool { return line[column] != "" }) {
			for i := range table {
				table[i] = slices.Delete(table[i], column, column+1)
			}
		}
	}
	return table
}

// summary gives the geometric mean of the ratios, also without the rows that dwarf the rest.
func summary(rows []*row) string {
	var logs, counts [2]float64
	met, aimed := 0, 0
	for _, r := range rows {
		_, ratio := r.best()
		if ratio == 0 || r.Again {
			continue
		}
		logs[0], counts[0] = logs[0]+math.Log(ratio), counts[0]+1
		if r.Workload != startup && (!r.TCP || r.Workload != "stream") {
			logs[1], counts[1] = logs[1]+math.Log(ratio), counts[1]+1
		}
		if r.Target > 0 {
			if aimed++; !r.misses() {
				met++
			}
		}
	}
	if aimed == 0 {
		return ""
	}
	text := fmt.Sprintf("Targets met: %d of %d. Geometric mean of the ratios: %.2f", met, aimed, math.Exp(logs[0]/counts[0]))
	if counts[1] > 0 && counts[1] < counts[0] {
		text += fmt.Sprintf("; without startup and the TCP streams: %.2f", math.Exp(logs[1]/counts[1]))
	}
	return text + ".\n\n"
}

func (o *options) report(rows []*row, contenders []contender) (err error) {
	var markdown strings.Builder
	for _, suite := range split(rows, func(a, b *row) bool { return a.Suite == b.Suite }) {
		text := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		for i, line := range cells(suite, contenders) {
			_, _ = fmt.Fprintln(text, strings.Join(line, "\t"))
			fmt.Fprintf(&markdown, "| %s |\n", strings.Join(line, " | "))
			if i == 0 {
				fmt.Fprintf(&markdown, "|---|%s\n", strings.Repeat("--:|", len(line)-1))
			}
		}
		err = errors.Join(err, text.Flush())
		fmt.Print("\n" + summary(suite))
		markdown.WriteString("\n" + summary(suite))
	}
	if o.markdown != "" {
		err = errors.Join(err, os.WriteFile(o.markdown, []byte(markdown.String()), 0o666))
	}
	if o.json != "" {
		encoded, failure := json.MarshalIndent(rows, "", "  ")
		err = errors.Join(err, failure, os.WriteFile(o.json, encoded, 0o666))
	}
	if o.chart != "" {
		err = errors.Join(err, drawChart(o.chart, slices.DeleteFunc(rows, func(r *row) bool { return r.Again })))
	}
	return err
}

// split cuts the rows into runs that belong together.
func split(rows []*row, together func(a, b *row) bool) (runs [][]*row) {
	for i, r := range rows {
		if i == 0 || !together(rows[i-1], r) {
			runs = append(runs, nil)
		}
		runs[len(runs)-1] = append(runs[len(runs)-1], r)
	}
	return runs
}
