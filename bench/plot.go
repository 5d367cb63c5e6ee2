package main

import (
	"bytes"
	"errors"
	"fmt"
	"image/color"
	"maps"
	"math"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

const panelWidth, panelHeight = 14 * vg.Centimeter, 10 * vg.Centimeter

// colours are from Okabe and Ito's palette, which suits colour-blind readers.
var colours = map[string]color.RGBA{
	"rdmanet": {0xd5, 0x5e, 0x00, 0xff}, "soft": {0xcc, 0x79, 0xa7, 0xff}, "floor": {0xe6, 0x9f, 0x00, 0xff},
	"rstream": {0x00, 0x72, 0xb2, 0xff}, "verbs": {0x00, 0x9e, 0x73, 0xff}, "tcp": {0x77, 0x77, 0x77, 0xff},
	"unshared": {0x56, 0xb4, 0xe9, 0xff}, "baseline": {0x00, 0x00, 0x00, 0xff},
}

// A panel draws one figure against the message size, on logarithmic axes.
type panel struct {
	kind kind
	column
}

var panels = []panel{
	{pingPong, column{"Ping-pong: mean one-way time, µs (lower is better)", nsPerOp, inMicros}},
	{stream, column{"Stream: MB/s (higher is better)", mbPerSec, 1}},
	{echo, column{"Echo: median round trip, µs (lower is better)", medianNs, inMicros}},
}

// drawPlot returns an SVG of the medians on one connection, with a bar for each range.
func drawPlot(table [][]*series) ([]byte, error) {
	var plots []*plot.Plot
	for _, p := range panels {
		if curves := p.curves(table); len(curves) > 0 {
			drawn, err := p.plot(curves)
			if err != nil {
				return nil, err
			}
			plots = append(plots, drawn)
		}
	}
	if len(plots) == 0 {
		return nil, errors.New("--plot needs PingPong, Stream or Echo on one connection")
	}
	svg := vgsvg.New(panelWidth*vg.Length(len(plots)), panelHeight)
	for i, p := range plots {
		p.Draw(draw.Tiles{Rows: 1, Cols: len(plots)}.At(draw.New(svg), i, 0))
	}
	var b bytes.Buffer
	_, err := svg.WriteTo(&b)
	return b.Bytes(), err
}

// A curve holds one contender's medians and ranges.
type curve struct {
	plotter.XYs
	plotter.YErrors
}

func (p panel) curves(table [][]*series) map[string]curve {
	curves := map[string]curve{}
	for _, s := range slices.Concat(table...) {
		if s.work.Kind != p.kind || s.work.Conns != 1 {
			continue
		}
		median, least, most := s.spread(p.unit)
		c := curves[s.name]
		c.XYs = append(c.XYs, plotter.XY{X: float64(s.work.Size), Y: median * p.scale})
		c.YErrors = append(c.YErrors, struct{ Low, High float64 }{(median - least) * p.scale, (most - median) * p.scale})
		curves[s.name] = c
	}
	return curves
}

func (p panel) plot(curves map[string]curve) (*plot.Plot, error) {
	out := plot.New()
	out.Title.Text, out.X.Label.Text = p.title, "message size, bytes"
	out.Legend.Top, out.Legend.Left = true, true
	out.Add(plotter.NewGrid())
	var sizes plot.ConstantTicks
	for _, name := range slices.Sorted(maps.Keys(curves)) {
		line, points, lineErr := plotter.NewLinePoints(curves[name])
		bars, barsErr := plotter.NewYErrorBars(curves[name])
		if err := errors.Join(lineErr, barsErr); err != nil {
			return nil, err
		}
		line.Color, points.Color, bars.Color = colours[name], colours[name], colours[name]
		out.Add(line, points, bars)
		out.Legend.Add(name, line, points)
		for _, point := range curves[name].XYs {
			if tick := (plot.Tick{Value: point.X, Label: shortSize(int(point.X))}); !slices.Contains(sizes, tick) {
				sizes = append(sizes, tick)
			}
		}
	}
	out.X.Tick.Marker, out.Y.Tick.Marker = sizes, plot.LogTicks{Prec: -1}
	// A logarithmic axis needs a range even for a single point, and has labels only at powers of ten.
	out.X.Scale, out.X.Min, out.X.Max = plot.LogScale{}, out.X.Min/2, out.X.Max*2
	out.Y.Scale, out.Y.Min, out.Y.Max = plot.LogScale{}, powerOfTenBelow(out.Y.Min), 10*powerOfTenBelow(out.Y.Max)
	return out, nil
}

func powerOfTenBelow(v float64) float64 { return math.Pow(10, math.Floor(math.Log10(v))) }

func shortSize(n int) string {
	switch {
	case n%(1<<20) == 0:
		return fmt.Sprint(n>>20, "M")
	case n%(1<<10) == 0:
		return fmt.Sprint(n>>10, "K")
	}
	return fmt.Sprint(n)
}
