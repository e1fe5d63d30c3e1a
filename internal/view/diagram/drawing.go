package diagram

import (
	"fmt"
	"slices"

	"github.com/rivo/uniseg"
)

// The measures of a drawing, in pixels. Its text is to be set in a monospaced font of 12.
const (
	boxHeight = 46

	letterWidth  = 7.3
	boxPadding   = 12
	rowHeight    = 68
	leastGap     = 40
	margin       = 16
	mostName     = 30
	mostLabel    = 32
	captionRatio = 0.85
)

// Drawing is a graph with a place for everything. Messages flow from left to right.
type Drawing struct {
	Width, Height int
	Boxes         []Box
	Arrows        []Arrow
}

// Box is a node, with its top left corner.
type Box struct {
	Node
	X, Y, Width, Height int
	// Text is the name, shortened to fit, and Caption says what it is.
	Text, Caption string
}

// Arrow stands for all the edges between two nodes.
type Arrow struct {
	// Path is the "d" of an SVG path.
	Path                string
	DeadLetter, Missing bool
	// Label is what the bindings select, and Text is that, shortened to end at X, Y.
	Label, Text string
	X, Y        int

	from, to string
}

// Draw places each node in the column of its longest way from a root, and in the row of its first parent or below.
func (g Graph) Draw() Drawing {
	arrows := g.arrows()
	column, row, rows := g.grid(arrows)

	// A column is as wide as its widest box, and the gap before it as its longest label.
	widths, gaps := make([]int, len(g.Nodes)), make([]int, len(g.Nodes))
	d := Drawing{Arrows: arrows, Height: 2*margin + boxHeight + max(rows-1, 0)*rowHeight}
	for _, n := range g.Nodes {
		b := Box{Node: n, Height: boxHeight, Y: margin + row[n.ID]*rowHeight, Text: shorten(n.Name, mostName), Caption: visible(n.caption())}
		if n.Missing {
			b.Caption = "missing " + n.Kind
		}
		widths[column[n.ID]] = max(widths[column[n.ID]], 2*boxPadding+max(widthOf(b.Text), int(captionRatio*float64(widthOf(b.Caption)))))
		d.Boxes = append(d.Boxes, b)
	}
	for _, a := range arrows {
		gaps[column[a.to]] = max(gaps[column[a.to]], widthOf(a.Text))
	}
	lefts := make([]int, len(g.Nodes))
	for c, x := 0, margin; c < len(widths) && widths[c] > 0; c++ {
		lefts[c] = x + gaps[c]
		x = lefts[c] + widths[c] + leastGap
		d.Width = x - leastGap + margin
	}
	boxes := map[string]Box{}
	for i := range d.Boxes {
		b := &d.Boxes[i]
		b.X, b.Width = lefts[column[b.ID]], widths[column[b.ID]]
		boxes[b.ID] = *b
	}
	for i := range arrows {
		arrows[i].route(boxes[arrows[i].from], boxes[arrows[i].to])
	}
	return d
}

func (g Graph) arrows() (arrows []Arrow) {
	index := map[[2]string]int{}
	for _, e := range g.Edges {
		i, ok := index[[2]string{e.From, e.To}]
		if !ok {
			i, index[[2]string{e.From, e.To}] = len(arrows), len(arrows)
			arrows = append(arrows, Arrow{from: e.From, to: e.To, DeadLetter: e.Kind == deadLetter})
		}
		a := &arrows[i]
		if a.Missing = a.Missing || e.Missing; a.Label != "" && e.Label != "" {
			a.Label += ", "
		}
		a.Label += e.Label
	}
	for i := range arrows {
		arrows[i].Text = shorten(arrows[i].Label, mostLabel)
	}
	return arrows
}

func (g Graph) grid(arrows []Arrow) (column, row map[string]int, rows int) {
	next, isTarget := map[string][]string{}, map[string]bool{}
	for _, a := range arrows {
		next[a.from], isTarget[a.to] = append(next[a.from], a.to), true
	}
	column, row = map[string]int{}, map[string]int{}
	var (
		finished []string
		visit    func(id string)
	)
	visit = func(id string) {
		row[id] = rows
		isLeaf := true
		for _, to := range next[id] {
			if _, placed := row[to]; !placed {
				isLeaf = false
				visit(to)
			}
		}
		if finished = append(finished, id); isLeaf {
			rows++
		}
	}
	for _, rootsOnly := range []bool{true, false} { // The second round finds circles.
		for _, n := range g.Nodes {
			if _, placed := row[n.ID]; !placed && (!rootsOnly || !isTarget[n.ID]) {
				visit(n.ID)
			}
		}
	}
	// In this order only an arrow that closes a circle leads to a node that is settled already.
	settled := map[string]bool{}
	for _, id := range slices.Backward(finished) {
		settled[id] = true
		for _, to := range next[id] {
			if !settled[to] {
				column[to] = max(column[to], column[id]+1)
			}
		}
	}
	return column, row, rows
}

// route bends the arrow just after its start, so that the label lies along its straight end.
func (a *Arrow) route(from, to Box) {
	const head, bend = 3, leastGap - 14
	x1, y1, x2, y2 := from.X+from.Width, from.Y+boxHeight/2, to.X-head, to.Y+boxHeight/2
	a.X, a.Y = x2-10, y2-6
	switch lane := to.Y + boxHeight + (rowHeight-boxHeight)/2; {
	case x2 < x1: // It runs back between the rows.
		a.Path = fmt.Sprintf("M%d %dh8V%dH%dV%dH%d", x1, y1, lane, x2-10, y2, x2)
	case y2 < y1: // It stays in its own row for as long as it can, since the other is taken.
		a.Path = fmt.Sprintf("M%d %dH%dC%d %d %d %d %d %dH%d", x1, y1, x2-bend-8, x2-bend/2-8, y1, x2-bend/2-8, y2, x2-8, y2, x2)
		a.X, a.Y = x2-bend, y1-6
	default:
		a.Path = fmt.Sprintf("M%d %dC%d %d %d %d %d %dH%d", x1, y1, x1+bend, y1, x1, y2, x1+bend, y2, x2)
	}
}

func widthOf(text string) int { return int(letterWidth*float64(uniseg.StringWidth(text)) + 0.5) }

// shorten cuts out the middle, since names that are drawn together differ at their ends.
func shorten(text string, most int) string {
	runes := []rune(visible(text))
	if len(runes) <= most {
		return string(runes)
	}
	return string(runes[:most/2-1]) + "…" + string(runes[len(runes)-most/2:])
}
