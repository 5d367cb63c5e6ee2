package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
	"text/tabwriter"
)

// A result is one run.
type result struct {
	ops     int
	figures figures
}

// A series is one contender's runs of one work.
type series struct {
	work    work
	name    string
	results []result
}

// add records a run and prints it.
func (s *series) add(r result) {
	if patterns[s.work.Kind].family == throughput {
		r.figures[mbPerSec] = float64(s.work.Size) * cmp.Or(r.figures[opsPerSec], 1e9/r.figures[nsPerOp]) / 1e6
	}
	s.results = append(s.results, r)
	fmt.Printf("Benchmark%v/with=%s %d", s.work, s.name, r.ops)
	for _, u := range s.units() {
		fmt.Printf(" %.6g %s", r.figures[u], u)
	}
	fmt.Println()
}

func (s *series) units() []unit { return slices.Sorted(maps.Keys(s.results[0].figures)) }

// spread returns the median, the least and the most of a figure.
func (s *series) spread(u unit) (median, least, most float64) {
	var v []float64
	for _, r := range s.results {
		v = append(v, r.figures[u])
	}
	slices.Sort(v)
	return (v[(len(v)-1)/2] + v[len(v)/2]) / 2, v[0], v[len(v)-1]
}

func (s *series) has(u unit) bool {
	_, ok := s.results[0].figures[u]
	return ok
}

func (s *series) median(u unit) float64 {
	median, _, _ := s.spread(u)
	return median
}

// ratio returns the median of first divided by that of s, or nothing where that has no meaning.
func (s *series) ratio(first *series, u unit) string {
	if s == first || !u.compared() || !first.has(u) || s.median(u) <= 0 {
		return ""
	}
	return formatFigure(first.median(u) / s.median(u))
}

// formatFigure gives three significant digits or a whole number, with no exponent.
func formatFigure(v float64) string {
	if v == math.Trunc(v) {
		return strconv.FormatFloat(v, 'f', 0, 64)
	}
	decimals := 2 - int(math.Floor(math.Log10(math.Abs(v))))
	return strconv.FormatFloat(v, 'f', min(max(decimals, 0), 4), 64)
}

// printTable prints every figure, and for speeds how the work's first contender compares.
func printTable(out io.Writer, table [][]*series) {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	defer w.Flush()
	fmt.Fprintln(w, "\nwork\twith\tfigure\tmedian\trange\tfirst ÷ this")
	for _, rivals := range table {
		for _, s := range rivals {
			for _, u := range s.units() {
				median, least, most := s.spread(u)
				fmt.Fprintf(w, "%v\t%s\t%s\t%.6g\t%.6g to %.6g\t%s\n", s.work, s.name, u, median, least, most, s.ratio(rivals[0], u))
			}
		}
	}
}
