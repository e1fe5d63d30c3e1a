// Package chart turns a count's history into the paths of a small SVG chart. It does no I/O.
package chart

import (
	"fmt"
	"strings"
	"time"
)

// The size of the box that the paths are drawn in.
const (
	Width  = 300
	Height = 60
)

// Unknown is the value of a sample that could not be taken.
const Unknown = -1

// Sample is a count at one time.
type Sample struct {
	Time  time.Time
	Value int
}

// Chart is a line from the first sample to the last, on a scale from zero. It breaks where a value is unknown.
type Chart struct {
	// Line and Area are the "d" of two paths. They are empty if no value is known.
	Line, Area string
	// Peak is the largest value, and Span the time from the left edge to the right.
	Peak int
	Span time.Duration
}

// New draws samples, which are in the order of time.
func New(samples []Sample) Chart {
	var c Chart
	if len(samples) == 0 {
		return c
	}
	for _, s := range samples {
		c.Peak = max(c.Peak, s.Value)
	}
	start := samples[0].Time
	c.Span = samples[len(samples)-1].Time.Sub(start)
	// A line at the very edge would be drawn half as thick.
	const margin = 2
	y := func(s Sample) float64 {
		return Height - margin - float64(s.Value)/float64(max(c.Peak, 1))*(Height-2*margin)
	}
	x := func(s Sample) float64 { return Width * float64(s.Time.Sub(start)) / float64(max(c.Span, 1)) }

	var line, area strings.Builder
	for _, run := range knownRuns(samples) {
		left, right := x(run[0]), x(run[len(run)-1])
		if c.Span == 0 {
			right = Width
		}
		var path strings.Builder
		fmt.Fprintf(&path, "M%.1f %.1f", left, y(run[0]))
		for _, s := range run[1:] {
			fmt.Fprintf(&path, "L%.1f %.1f", x(s), y(s))
		}
		fmt.Fprintf(&path, "H%.1f", right) // This makes a lone sample a dot.
		line.WriteString(path.String())
		fmt.Fprintf(&area, "%sV%dH%.1fZ", &path, Height, left)
	}
	c.Line, c.Area = line.String(), area.String()
	return c
}

func knownRuns(samples []Sample) (runs [][]Sample) {
	start := 0
	for i := 0; i <= len(samples); i++ {
		if i == len(samples) || samples[i].Value == Unknown {
			if i > start {
				runs = append(runs, samples[start:i])
			}
			start = i + 1
		}
	}
	return runs
}
