package messagepages

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"html/template"
	"slices"
	"strings"
	"time"

	"github.com/relbus/relbus/internal/console/jobs"
	"github.com/relbus/relbus/internal/console/shell"
	"github.com/relbus/relbus/internal/format/jsonl"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/internal/wire"
)

const (
	// shownBody is how much of a body a page has. The rest is in the download.
	shownBody = 128 << 10
	// briefRunes is how much of a text a table's cell has.
	briefRunes = 200
)

var templateFuncs = template.FuncMap{
	"add":        func(a, b int) int { return a + b },
	"asBody":     func(bytes *jsonl.Text) *view.Message { return &view.Message{Body: bytes} },
	"brief":      brief,
	"capital":    func(word any) string { s := fmt.Sprint(word); return strings.ToUpper(s[:1]) + s[1:] },
	"failure":    failure,
	"instant":    instant,
	"isLive":     isLive,
	"jobLink":    jobLink,
	"nameOf":     nameOf,
	"properties": propertiesOf,
	"readable":   func(m *view.Message) view.ReadableBody { return m.ReadableBody(shownBody) },
	"reason":     func(name string) string { return cmp.Or(name, view.NoReason) },
	"sections":   func(m *view.Message) []view.Property { return view.PropertiesOf(m.AMQP.Sections) },
	"text":       textOf,
	"took":       took,
	"types":      typesFor,
}

// oneLine is [shell.Clean] for a place that has no line breaks.
func oneLine(text string) string {
	return strings.NewReplacer("\r", `\r`, "\n", `\n`, "\t", `\t`).Replace(shell.Clean(text))
}

func brief(text string) string {
	if start := fmt.Sprintf("%.*s", briefRunes, text); len(start) < len(text) {
		text = start + "…"
	}
	return oneLine(text)
}

// failure is [shell.Sentence], except that it explains a bare time-out.
func failure(err error) string {
	if errors.Is(err, context.DeadlineExceeded) && ops.FailureOf(err) == ops.Other {
		return "The broker did not answer in time. Try again, or start the console with a longer --timeout."
	}
	return shell.Sentence(err)
}

func textOf(text *jsonl.Text) string {
	if text == nil {
		return ""
	}
	return string(*text)
}

// nameOf is a message's id or, if another client has given it none, its number.
func nameOf(m *view.Message) string {
	return cmp.Or(textOf(m.MessageID), fmt.Sprint("#", m.SequenceNumber))
}

// instant reads a time of package view. It is zero if there is none.
func instant(text string) time.Time {
	t, _ := time.Parse(time.RFC3339, text)
	return t
}

// propertiesOf leaves out a dead letter's reason and description, which have a place of their own.
func propertiesOf(m *view.Message) []view.Property {
	if m.DeadLetter != nil {
		return view.PropertiesOf(wire.WithoutReason(m.Properties))
	}
	return view.PropertiesOf(m.Properties)
}

// typesFor lists the types that a property may be given, its own among them.
func typesFor(own string) []string {
	if slices.Contains(view.PropertyTypes, own) {
		return view.PropertyTypes
	}
	return append([]string{own}, view.PropertyTypes...)
}

func took(s jobs.Status) string {
	d := cmp.Or(s.Ended, time.Now()).Sub(s.Started)
	if d < time.Second {
		return "under a second"
	}
	return shell.Duration(d.Round(time.Second))
}
