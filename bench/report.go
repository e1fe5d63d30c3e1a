package main

import (
	"bytes"
	"fmt"
	"html"
	"io"
)

// target bounds a ratio. The zero value is none.
type target struct{ least, most float64 }

func atLeast(ratio float64) target { return target{least: ratio} }
func atMost(ratio float64) target  { return target{most: ratio} }

func (t target) judge(ratio float64) (bound, verdict string) {
	switch {
	case t.least > 0:
		bound = fmt.Sprintf("≥ %g", t.least)
	case t.most > 0:
		bound = fmt.Sprintf("≤ %g", t.most)
	default:
		return "", ""
	}
	if ratio < t.least || t.most > 0 && ratio > t.most {
		return bound, "**missed**"
	}
	return bound, "met"
}

// row compares relbus's figures with another's. An empty series was not measured.
type row struct {
	work, queueType, format string
	ours                    series
	other                   string
	theirs                  series
	target                  target
}

type against struct {
	name   string
	target target
}

// group is one cluster of bars in the chart.
type group struct {
	title string
	bars  []bar
}

type bar struct {
	name string
	rate float64
}

type report struct {
	rows   []row
	groups []group
}

func (r *report) add(row row) {
	if len(row.ours) > 0 {
		r.rows = append(r.rows, row)
	}
}

func (r *report) addRates(work, queueType string, got results, ours string, others ...against) {
	if len(got[ours]) == 0 {
		return
	}
	for _, other := range others {
		r.add(row{work, queueType, "%.0f/s", got[ours], other.name, got[other.name], other.target})
	}
	g := group{title: work + ", " + queueType, bars: []bar{{relbus, got[ours].median()}}}
	for _, name := range []string{raw, watermill, gocloud} {
		if rate := got[name].median(); rate > 0 {
			g.bars = append(g.bars, bar{name, rate})
		}
	}
	r.groups = append(r.groups, g)
}

func (r *report) writeTable(w io.Writer) {
	fmt.Fprintln(w, "| Work | Queue | relbus | Against | Which has | Ratio | Middle half | Target | Result |\n|---|---|--:|---|--:|--:|---|---|---|")
	for _, row := range r.rows {
		fmt.Fprintf(w, "| %s | %s | %s | %s | ", row.work, row.queueType, fmt.Sprintf(row.format, row.ours.median()), row.other)
		if len(row.theirs) == 0 {
			fmt.Fprintln(w, "not run | | | | |")
			continue
		}
		ratios, spread := row.ours.over(row.theirs), ""
		if len(ratios) > 1 {
			spread = fmt.Sprintf("%.2f–%.2f", ratios.percentile(25), ratios.percentile(75))
		}
		bound, verdict := row.target.judge(ratios.median())
		fmt.Fprintf(w, "%s | %.2f | %s | %s | %s |\n", fmt.Sprintf(row.format, row.theirs.median()), ratios.median(), spread, bound, verdict)
	}
}

// chart draws the rates in two columns, each group to its own scale. It has no
// background, and only mid-tones, so it reads on light and dark pages.
func (r *report) chart() []byte {
	const (
		columnWidth, groupHeight, top = 380, 100, 30
		labelWidth, barWidth, barStep = 70, 230, 17
		ink, accent                   = "#768390", "#e8700a"
	)
	width, height := 2*columnWidth, top+(len(r.groups)+1)/2*groupHeight
	var svg bytes.Buffer
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img" `+
		`font-family="sans-serif" font-size="12" fill="%s">`+"\n", width, height, ink)
	svg.WriteString("<title>Messages a second, by client</title>\n" + `<text y="14">Messages a second; longer is better</text>` + "\n")
	for i, g := range r.groups {
		x, y := i%2*columnWidth, top+i/2*groupHeight+12
		fmt.Fprintf(&svg, `<text x="%d" y="%d" font-weight="bold">%s</text>`+"\n", x, y, html.EscapeString(g.title))
		var fastest float64
		for _, b := range g.bars {
			fastest = max(fastest, b.rate)
		}
		for _, b := range g.bars {
			y += barStep
			length, colour := int(barWidth*b.rate/fastest), ink
			if b.name == relbus {
				colour = accent
			}
			fmt.Fprintf(&svg, `<text x="%d" y="%d">%s</text><rect x="%d" y="%d" width="%d" height="12" rx="2" fill="%s"/><text x="%d" y="%[2]d">%.0[9]f</text>`+"\n",
				x, y, b.name, x+labelWidth, y-10, length, colour, x+labelWidth+length+6, b.rate)
		}
	}
	svg.WriteString("</svg>\n")
	return svg.Bytes()
}
