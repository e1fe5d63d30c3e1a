package view

import (
	"encoding/hex"
	"encoding/json"
	"strings"
	"unicode/utf8"

	"github.com/relbus/relbus/internal/format/jsonl"
)

// BodyForm is how a body is laid out for people.
type BodyForm string

// The forms.
const (
	AsJSON BodyForm = "JSON"
	AsText BodyForm = "text"
	AsHex  BodyForm = "binary"
)

// Span is a run of a laid-out body. In JSON its Kind is "key", "string" or "literal"; all else has none.
type Span struct{ Kind, Text string }

// ReadableBody is the start of a body, laid out for people.
type ReadableBody struct {
	Form  BodyForm
	Spans []Span
	// Steps says how it was got from the body's bytes, as [Message.BodyText] does.
	Steps []string
	// IsCut says that the body goes on.
	IsCut bool
}

// hexWidth is about how many characters a hex dump takes for each byte.
const hexWidth = 5

// ReadableBody lays out the body in about limit bytes: JSON indented, other text as it is, and the rest as a hex dump.
func (j *Message) ReadableBody(limit int) ReadableBody {
	text, steps, isText := j.PlainBody()
	b := ReadableBody{Steps: steps}
	switch {
	case !isText:
		shown := text[:min(len(text), limit/hexWidth)]
		b.Form, b.Spans, b.IsCut = AsHex, []Span{{Text: hex.Dump([]byte(shown))}}, len(shown) < len(text)
	case isJSONDocument(text):
		b.Form = AsJSON
		b.Spans, b.IsCut = indentJSON(text, limit)
	default:
		shown := cutText(text, limit)
		b.Form, b.Spans, b.IsCut = AsText, []Span{{Text: shown}}, len(shown) < len(text)
	}
	return b
}

// Excerpt is the start of the body on one line, in at most limit bytes. It is empty for a body that is no text.
func (j *Message) Excerpt(limit int) string {
	text, _, isText := j.PlainBody()
	if !isText {
		return ""
	}
	// The clone lets go of an expanded body.
	return strings.Clone(strings.Join(strings.Fields(cutText(text, limit)), " "))
}

// PlainBody is [Message.BodyText], except that what is no text stays bytes, expanded if they were compressed.
func (j *Message) PlainBody() (body string, steps []string, isText bool) {
	body, steps = j.decodedBody()
	if isText = jsonl.Text(body).Readable(); !isText && j.Body.Readable() {
		return string(*j.Body), nil, true
	}
	return body, steps, isText
}

// cutText returns at most limit bytes of text, and splits no character.
func cutText(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	for limit > 0 && !utf8.RuneStart(text[limit]) {
		limit--
	}
	return text[:limit]
}

const jsonSpace = " \t\r\n"

func isJSONDocument(text string) bool {
	start := strings.TrimLeft(text, jsonSpace)
	return (strings.HasPrefix(start, "{") || strings.HasPrefix(start, "[")) && json.Valid([]byte(text))
}

// indentJSON lays out valid JSON and keeps the spelling of each value. Unlike [json.Indent] it stops
// at the limit, which matters because the indentation of deep nesting grows with the square of the input.
func indentJSON(text string, limit int) (spans []Span, isCut bool) {
	depth := 0
	newLine := func() string { return "\n" + strings.Repeat("  ", depth) }
	for text = strings.TrimLeft(text, jsonSpace); text != ""; {
		token := text[:jsonTokenLength(text)]
		text = strings.TrimLeft(text[len(token):], jsonSpace)
		span := Span{Text: token}
		switch token[0] {
		case '{', '[':
			if text[0] == '}' || text[0] == ']' {
				span.Text, text = token+text[:1], strings.TrimLeft(text[1:], jsonSpace)
			} else {
				depth++
				span.Text += newLine()
			}
		case '}', ']':
			depth--
			span.Text = newLine() + token
		case ',':
			span.Text += newLine()
		case ':':
			span.Text += " "
		case '"':
			if span.Kind = "string"; strings.HasPrefix(text, ":") {
				span.Kind = "key"
			}
		default:
			span.Kind = "literal"
		}
		if len(span.Text) > limit {
			return append(spans, Span{span.Kind, cutText(span.Text, limit)}), true
		}
		spans, limit = append(spans, span), limit-len(span.Text)
	}
	return spans, false
}

// jsonTokenLength measures the first token of text, which is the rest of a valid object or array.
func jsonTokenLength(text string) int {
	if text[0] != '"' {
		return max(1, strings.IndexAny(text, "{}[],:"+jsonSpace))
	}
	end := 1
	for ; text[end] != '"'; end++ {
		if text[end] == '\\' {
			end++
		}
	}
	return end + 1
}
