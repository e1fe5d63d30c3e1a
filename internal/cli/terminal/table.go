package terminal

import (
	"regexp"
	"strings"

	"github.com/rivo/uniseg"

	"github.com/relbus/relbus/internal/view"
)

// Table lines up rows under a header.
type Table struct {
	// Indent starts each line.
	Indent Safe

	header []string
	rows   [][]Safe
	// numeric marks the columns that are aligned right.
	numeric map[int]bool
}

// NewTable makes an empty table. It needs no header.
func NewTable(header ...string) *Table { return &Table{header: header, numeric: map[int]bool{}} }

// Add appends a row, with its cells cleaned. A column with a number in it is aligned right.
func (t *Table) Add(cells ...any) {
	row := make([]Safe, len(cells))
	for i, cell := range cells {
		row[i] = Sprintf("%v", cell)
		switch cell.(type) {
		case int, int64, uint32, view.Figure:
			t.numeric[i] = true
		}
	}
	t.rows = append(t.rows, row)
}

// Print writes the table, with each column as wide as its widest cell.
func (t *Table) Print(o *Output) {
	rows := t.rows
	if len(t.header) > 0 {
		header := make([]Safe, len(t.header))
		for i, title := range t.header {
			header[i] = o.Paint(Bold, title)
		}
		rows = append([][]Safe{header}, rows...)
	}
	widths := map[int]int{}
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], width(cell))
		}
	}
	for _, row := range rows {
		line := t.Indent
		for i, cell := range row {
			padding := Safe(strings.Repeat(" ", widths[i]-width(cell)))
			if t.numeric[i] {
				line += padding + cell + "  "
			} else {
				line += cell + padding + "  "
			}
		}
		o.Printf("%s\n", Safe(strings.TrimRight(string(line), " ")))
	}
}

var styling = regexp.MustCompile("\x1b\\[[0-9]+m")

// width is the number of columns that text takes.
func width(text Safe) int { return uniseg.StringWidth(styling.ReplaceAllString(string(text), "")) }
