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
	// Fit says what gives way in a terminal that is too narrow. A file or a pipe gets everything.
	Fit Fit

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

// Print writes the table, with each column as wide as its widest cell unless Fit narrows it.
func (t *Table) Print(o *Output) {
	rows := t.rows
	if len(t.header) > 0 {
		header := make([]Safe, len(t.header))
		for i, title := range t.header {
			if title != "" {
				header[i] = o.Paint(Bold, title)
			}
		}
		rows = append([][]Safe{header}, rows...)
	}
	var widths []int
	for _, row := range rows {
		for i, cell := range row {
			if i == len(widths) {
				widths = append(widths, 0)
			}
			widths[i] = max(widths[i], width(cell))
		}
	}
	hasNoteBelow := o.columns != nil && t.Fit.narrow(widths, o.columns()-width(t.Indent))
	for _, row := range rows {
		line := t.Indent
		for i, cell := range row {
			if widths[i] == omitted {
				continue
			}
			cell = elide(cell, widths[i])
			padding := Safe(strings.Repeat(" ", max(widths[i]-width(cell), 0)))
			if t.numeric[i] {
				line += padding + cell + gap
			} else {
				line += cell + padding + gap
			}
		}
		o.Printf("%s\n", Safe(strings.TrimRight(string(line), " ")))
		if hasNoteBelow && row[len(row)-1] != "" {
			o.Printf("%s\n", t.Indent+gap+row[len(row)-1])
		}
	}
}

var styling = regexp.MustCompile("\x1b\\[[0-9]+m")

// width is the number of columns that text takes.
func width(text Safe) int { return uniseg.StringWidth(styling.ReplaceAllString(string(text), "")) }
