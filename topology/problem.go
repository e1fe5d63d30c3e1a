package topology

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/relbus/relbus/topology/internal/tree"
)

// Place is a position in a file.
type Place struct {
	File string `json:"file,omitempty"`
	// Line and Column count from 1, in characters. They are 0 for the file as a whole.
	Line   int `json:"line,omitempty"`
	Column int `json:"column,omitempty"`
	// Path is the way to the value, such as topics[0].name.
	Path string `json:"path,omitempty"`
}

// String gives file:line:column, in a form that is safe to print.
func (p Place) String() string {
	name := p.File
	if strings.ContainsFunc(name, func(r rune) bool { return !strconv.IsPrint(r) }) {
		name = strconv.Quote(name)
	}
	if p.Line == 0 {
		return name
	}
	return fmt.Sprintf("%s:%d:%d", name, p.Line, p.Column)
}

func placeOf(at *tree.Location) Place {
	if at == nil {
		return Place{}
	}
	return Place{File: at.File, Line: at.Line, Column: at.Column, Path: at.Path()}
}

// Problem is one error or warning.
type Problem struct {
	// Place is zero in the warnings of [Marshal].
	Place Place `json:"place,omitzero"`
	// Message is one line that is safe to print.
	Message string `json:"message"`
	// Kind is shared by the warnings about a file that say the same of different places. An error has none.
	Kind string `json:"kind,omitempty"`
}

// String gives "file:line:column: message (path)".
func (p Problem) String() string {
	text := p.Message
	if place := p.Place.String(); place != "" {
		text = place + ": " + text
	}
	if p.Place.Path != "" {
		text += " (" + p.Place.Path + ")"
	}
	return text
}

// Error is all that is wrong with a file.
type Error struct {
	// Format is "" if reading did not get so far.
	Format Format
	// Problems has at least one. Both lists are in the order of the file.
	Problems, Warnings []Problem
}

// Error gives one line for each of Problems.
func (e *Error) Error() string {
	lines := make([]string, len(e.Problems))
	for i, problem := range e.Problems {
		lines[i] = problem.String()
	}
	return strings.Join(lines, "\n")
}

// maxProblems bounds the errors, and the warnings, that are listed for one file.
const maxProblems = 1000

// problems is a set that remembers its order. A loop or an alias repeats its faults.
type problems []Problem

func (p problems) isFull() bool { return len(p) > maxProblems }

func (p *problems) add(kind string, at *tree.Location, format string, args ...any) {
	if p.isFull() {
		return
	}
	problem := Problem{Place: placeOf(at), Message: fmt.Sprintf(format, args...), Kind: kind}
	if !slices.Contains(*p, problem) {
		*p = append(*p, problem)
	}
}

func inOrder(list problems) []Problem {
	slices.SortStableFunc(list, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.Place.File, b.Place.File), cmp.Compare(a.Place.Line, b.Place.Line), cmp.Compare(a.Place.Column, b.Place.Column))
	})
	if list.isFull() {
		list[maxProblems].Message, list[maxProblems].Kind = fmt.Sprintf("there are more, but only %d are listed", maxProblems), ""
	}
	return list
}
