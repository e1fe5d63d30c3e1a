package cli

import (
	"regexp"
	"strings"

	"github.com/rivo/uniseg"
)

// table lines up rows under a header.
type table struct {
	header []string
	indent safe
	rows   [][]safe
	// numeric marks the columns that are aligned right.
	numeric map[int]bool
}

func newTable(header ...string) *table { return &table{header: header, numeric: map[int]bool{}} }

// add appends a row, with its cells cleaned. A column with an int in it is aligned right.
func (t *table) add(cells ...any) {
	row := make([]safe, len(cells))
	for i, cell := range cells {
		row[i] = sprintf("%v", cell)
		switch cell.(type) {
		case int, int64, uint32, figure:
			t.numeric[i] = true
		}
	}
	t.rows = append(t.rows, row)
}

func (t *table) print(o *output) {
	rows := t.rows
	if len(t.header) > 0 {
		header := make([]safe, len(t.header))
		for i, title := range t.header {
			header[i] = o.paint(bold, title)
		}
		rows = append([][]safe{header}, rows...)
	}
	widths := map[int]int{}
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], width(cell))
		}
	}
	for _, row := range rows {
		line := t.indent
		for i, cell := range row {
			padding := safe(strings.Repeat(" ", widths[i]-width(cell)))
			if t.numeric[i] {
				line += padding + cell + "  "
			} else {
				line += cell + padding + "  "
			}
		}
		o.printf("%s\n", safe(strings.TrimRight(string(line), " ")))
	}
}

var styling = regexp.MustCompile("\x1b\\[[0-9]+m")

// width is the number of columns that text takes.
func width(text safe) int { return uniseg.StringWidth(styling.ReplaceAllString(string(text), "")) }
