package messagepages

import (
	"cmp"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/internal/wire"
)

const (
	// maxEditedBody is the size of the largest body that a form shows for editing.
	maxEditedBody = 1 << 20
	// maxProperties keeps a form within the 1,000 parts that package multipart reads.
	maxProperties = 200
)

// textField is an optional text of a message, as a field of the form.
type textField struct {
	Name, Label string
	// IsCommon puts it before the fold.
	IsCommon bool
	of       func(*wire.Message) **string
	// section, if the message has it, is an AMQP 1.0 id that is no text, and would win over the field.
	section string
}

var textFields = []textField{
	{"subject", "Subject", true, func(m *wire.Message) **string { return &m.Subject }, ""},
	{"contentType", "Content type", true, func(m *wire.Message) **string { return &m.ContentType }, ""},
	{"id", "Message id", true, func(m *wire.Message) **string { return &m.MessageID }, "messageId"},
	{"session", "Session id", true, func(m *wire.Message) **string { return &m.SessionID }, ""},
	{"correlationId", "Correlation id", false, func(m *wire.Message) **string { return &m.CorrelationID }, "correlationId"},
	{"partitionKey", "Partition key", false, func(m *wire.Message) **string { return &m.PartitionKey }, ""},
	{"to", "To", false, func(m *wire.Message) **string { return &m.To }, ""},
	{"replyTo", "Reply to", false, func(m *wire.Message) **string { return &m.ReplyTo }, ""},
	{"replyToSession", "Reply to session", false, func(m *wire.Message) **string { return &m.ReplyToSessionID }, ""},
}

// composer turns a message into the fields of a form, and the posted fields into a message. It does no I/O.
//
// A browser rewrites line ends, and cannot show every byte. So whatever comes back as it was shown keeps its exact original.
type composer struct {
	original   *view.Draft
	properties []view.Property
	// body is the original's as the form shows it. With IsOpaque the form shows none, and an empty one means the original.
	body     string
	IsOpaque bool
	// IsCompressed says that a changed body loses the content encoding.
	IsCompressed bool
}

func blankComposer() *composer { return &composer{original: &view.Draft{}} }

func composerOf(m *view.Message) (*composer, error) {
	original, err := m.Draft()
	if err != nil {
		return nil, err
	}
	c := &composer{original: original, properties: propertiesOf(m), IsCompressed: m.IsCompressed()}
	if len(c.properties) > maxProperties {
		return nil, ops.Invalidf("the message has %d properties, and a form takes %d: edit it with the relbus command", len(c.properties), maxProperties)
	}
	body, steps, isText := m.PlainBody()
	// Any step but expanding has decoded a character set, and what is typed would not be in that.
	isUTF8 := len(steps) == 0 || len(steps) == 1 && c.IsCompressed
	if c.IsOpaque = !isText || !isUTF8 || len(body) > maxEditedBody; !c.IsOpaque {
		c.body = body
	}
	return c, nil
}

// defaults are the form's fields before anything is typed.
func (c *composer) defaults() url.Values {
	form := url.Values{"body": {c.body}}
	for _, field := range textFields {
		if value := *field.of(&c.original.Message); value != nil {
			form.Set(field.Name, oneLine(*value))
		}
	}
	if ttl := c.original.TimeToLive; ttl != nil {
		form.Set("ttl", ttl.String())
	}
	for i, p := range c.properties {
		form.Add("origin", strconv.Itoa(i))
		form.Add("name", oneLine(p.Name))
		form.Add("type", p.Type)
		form.Add("value", oneLine(p.Text))
	}
	return form
}

// propertyRow is a property as it is typed. Origin is its index among the original's, or "".
type propertyRow struct {
	view.Property
	Origin string
}

// propertyRows leaves out the blank rows.
func propertyRows(form url.Values) []propertyRow {
	var rows []propertyRow
	for i := range form["name"] {
		get := func(field string) string {
			if i >= len(form[field]) {
				return ""
			}
			return form[field][i]
		}
		if get("name") != "" || get("value") != "" {
			rows = append(rows, propertyRow{view.Property{Name: get("name"), Type: cmp.Or(get("type"), "string"), Text: get("value")}, get("origin")})
		}
	}
	return rows
}

// draft reads a posted form. A file, unless it is empty, is the body.
func (c *composer) draft(form url.Values, file string, now time.Time) (d *view.Draft, err error) {
	d = c.original.Clone()
	shown := c.defaults()
	for _, field := range textFields {
		if typed := form.Get(field.Name); typed != shown.Get(field.Name) {
			delete(d.Remainder.Extras, field.section)
			if *field.of(&d.Message) = nil; typed != "" {
				*field.of(&d.Message) = &typed
			}
		}
	}
	if body, isChanged := c.bodyOf(form.Get("body"), file); isChanged {
		if d.SetBody([]byte(body)); c.IsCompressed {
			d.Remainder.Details.ContentEncoding = ""
		}
	}
	if d.TimeToLive, err = parseTimeToLive(strings.TrimSpace(form.Get("ttl"))); err != nil {
		return nil, err
	}
	if when := strings.TrimSpace(form.Get("schedule")); when != "" {
		if d.ScheduledEnqueueTime, err = parseSchedule(when, now); err != nil {
			return nil, err
		}
	}
	d.ApplicationProperties, err = c.propertiesOf(propertyRows(form))
	return d, err
}

// bodyOf gives a typed body the line ends of the original, since a browser posts each as CRLF.
func (c *composer) bodyOf(typed, file string) (body string, isChanged bool) {
	if file != "" {
		return file, true
	}
	toLF := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace
	body = toLF(typed)
	isChanged = body != toLF(c.body)
	if strings.Contains(c.body, "\r\n") {
		body = strings.ReplaceAll(body, "\n", "\r\n")
	}
	return body, isChanged
}

func (c *composer) propertiesOf(rows []propertyRow) (map[string]any, error) {
	if len(rows) > maxProperties {
		return nil, ops.Invalidf("a form takes %d properties, not %d", maxProperties, len(rows))
	}
	properties := map[string]any{}
	for _, row := range rows {
		name, value, err := c.propertyOf(row)
		if err != nil {
			return nil, ops.Invalidf("%w", err)
		}
		if _, isTaken := properties[name]; isTaken {
			return nil, ops.Invalidf("the property %.60q is there twice: remove one", name)
		}
		properties[name] = value
	}
	return properties, nil
}

func (c *composer) propertyOf(row propertyRow) (name string, value any, err error) {
	if row.Name == "" {
		return "", nil, ops.Invalidf("the property with the value %.40q has no name: give it one, or clear its value too", row.Text)
	}
	name = row.Name
	if i, err := strconv.Atoi(row.Origin); err == nil && i >= 0 && i < len(c.properties) {
		original := c.properties[i]
		if name == oneLine(original.Name) {
			name = original.Name
		}
		if row.Type == original.Type && row.Text == oneLine(original.Text) {
			return name, c.original.ApplicationProperties[original.Name], nil
		}
	}
	value, err = row.Value()
	return name, value, err
}

func parseTimeToLive(text string) (*time.Duration, error) {
	if text == "" {
		return nil, nil
	}
	ttl, err := view.ParseDuration(text)
	if err != nil {
		return nil, ops.Invalidf("the time to live is wrong: %w", err)
	}
	return &ttl, nil
}

func parseSchedule(text string, now time.Time) (*time.Time, error) {
	if delay, err := view.ParseDuration(text); err == nil {
		return new(now.Add(delay)), nil
	}
	due, err := time.Parse(time.RFC3339, text)
	switch {
	case err != nil:
		return nil, ops.Invalidf("the schedule %.40q is neither a delay such as 10m nor a time such as 2030-01-31T09:00:00Z", text)
	case !due.After(now):
		return nil, ops.Invalidf("the schedule %.40q is in the past: correct it, or clear it to send at once", text)
	}
	return &due, nil
}
