package terminal

import (
	"slices"
	"strings"

	"github.com/rivo/uniseg"
)

const (
	gap = "  "
	// omitted is the width of a column that is left out.
	omitted = -1
	// leastElided is the width below which a name would tell nothing.
	leastElided = 12
)

// Fit names the columns of a [Table] that give way, by index. They do so in the order of its fields, until the table fits.
type Fit struct {
	// LastGoesBelow moves the last column's cells to lines of their own.
	LastGoesBelow bool
	// Omit has the columns to leave out, and Elide those whose cells lose their middle. These must have no colour.
	Omit, Elide []int
}

// narrow changes widths to fit into room, which is not positive if it is unknown. It reports whether the last column goes below.
func (f Fit) narrow(widths []int, room int) (lastGoesBelow bool) {
	if room <= 0 || len(widths) == 0 {
		return false
	}
	excess := func() int {
		total := -len(gap)
		for _, w := range widths {
			if w > 0 {
				total += w + len(gap)
			}
		}
		return total - room
	}
	if lastGoesBelow = f.LastGoesBelow && excess() > 0; lastGoesBelow {
		widths[len(widths)-1] = omitted
	}
	for _, i := range f.Omit {
		if excess() > 0 {
			widths[i] = omitted
		}
	}
	for len(f.Elide) > 0 && excess() > 0 {
		widest := slices.MaxFunc(f.Elide, func(a, b int) int { return widths[a] - widths[b] })
		if widths[widest] <= leastElided {
			break
		}
		widths[widest]--
	}
	return lastGoesBelow
}

// elide cuts text to a number of columns. It keeps both ends, since long names tend to differ at one of them.
func elide(text Safe, columns int) Safe {
	if width(text) <= columns {
		return text
	}
	var head, tail strings.Builder
	headRoom, total := (columns-1)/2, width(text)
	for g, at := uniseg.NewGraphemes(string(text)), 0; g.Next(); at += g.Width() {
		if at+g.Width() <= headRoom {
			head.WriteString(g.Str())
		} else if total-at <= columns-1-headRoom {
			tail.WriteString(g.Str())
		}
	}
	return Safe(head.String() + "…" + tail.String())
}
