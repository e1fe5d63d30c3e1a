package terminal

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/relbus/relbus/internal/view"
)

// PrintMessage prints a message as a block for people.
func PrintMessage(out *Output, m *view.Message) error {
	t := NewTable()
	t.Indent = "  "
	row := func(label string, value any) {
		if text := fmt.Sprint(value); text != "" {
			t.Add(out.Paint(Faint, label), text)
		}
	}
	row("entity", m.Entity)
	for _, field := range m.Fields() {
		row(field.Label, field.Value)
	}
	row("content encoding", m.AMQP.ContentEncoding)
	row("type", m.AMQP.Type)
	row("application", m.AMQP.AppID)
	row("enqueued", m.EnqueuedTime)
	row("scheduled", m.ScheduledEnqueueTime)
	row("time to live", m.TimeToLive)
	if m.DeliveryCount > 1 {
		row("delivery", m.DeliveryCount)
	}
	if m.Deferred {
		row("state", "deferred")
	} else if m.Scheduled {
		row("state", "scheduled")
	}
	shown := map[string]any{}
	if d := m.DeadLetter; d != nil {
		row("reason", cmp.Or(d.Reason, view.NoReason))
		row("description", d.Description)
		row("died in", d.Source)
		row("died at", d.Time)
		row("deaths", d.Count)
		shown["DeadLetterReason"], shown["DeadLetterErrorDescription"] = d.Reason, d.Description
	}
	for _, p := range view.PropertiesOf(m.Properties) {
		if p.Type != "string" || shown[p.Name] != p.Text {
			row("property", p.Name+"="+p.Text)
		}
	}
	out.Printf("%s\n", out.Paint(Bold, fmt.Sprint("Message ", m.SequenceNumber)))
	t.Print(out)
	PrintBody(out, "body", m)
	out.Printf("\n")
	return out.Err()
}

// PrintBody prints the body of a message for people, indented below a label.
func PrintBody(out *Output, label string, m *view.Message) {
	body, steps := m.BodyText()
	out.Printf("  %s\n", out.Paint(Faint, label+" ("+strings.Join(append([]string{Count(len(*m.Body), "byte")}, steps...), ", ")+")"))
	if body != "" {
		out.Printf("    %s\n", Safe(strings.ReplaceAll(string(CleanLines(strings.TrimRight(body, "\r\n"))), "\n", "\n    ")))
	}
}
