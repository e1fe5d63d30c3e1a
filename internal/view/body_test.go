package view

import (
	"bytes"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"io"
	"strings"
	"testing"

	"github.com/relbus/relbus/internal/format/jsonl"
)

func compressed[W io.WriteCloser](newWriter func(io.Writer) W, text string) string {
	var out bytes.Buffer
	w := newWriter(&out)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return out.String()
}

func TestBodyText(t *testing.T) {
	bareDeflate := func(w io.Writer) *flate.Writer {
		writer, _ := flate.NewWriter(w, flate.BestSpeed)
		return writer
	}
	for _, c := range []struct{ name, contentType, coding, body, text, steps string }{
		{"text", "text/plain; charset=UTF-8", "utf-8", "é", "é", ""},
		{"binary", "", "", "\x00\xff", "AP8=", "in base64"},
		{"gzip", "", "GZIP", compressed(gzip.NewWriter, "é"), "é", "expanded from gzip"},
		{"zlib", "", "deflate", compressed(zlib.NewWriter, "é"), "é", "expanded from deflate"},
		{"bare deflate", "", "deflate", compressed(bareDeflate, "é"), "é", "expanded from deflate"},
		{"not gzip after all", "", "gzip", "é", "é", ""},
		{"broken gzip", "", "gzip", "\x1f\x8b\x08", "H4sI", "in base64"},
		{"utf-16", "application/json; charset=utf-16", "", "h\x00\xe9\x00", "hé", "decoded from utf-16"},
		{"utf-16 with a mark", `text/plain;charset="UTF-16"`, "", "\xfe\xff\x00h", "h", "decoded from utf-16"},
		{"a mark alone", "", "", "\xff\xfeh\x00", "h", "decoded from utf-16"},
		{"a set as the encoding", "", "utf-16be", "\x00h", "h", "decoded from utf-16be"},
		{"half a character", "text/plain; charset=utf-16", "", "abc", "abc", ""},
		{"latin-1", "text/plain; charset=iso-8859-1", "", "\xe9", "é", "decoded from iso-8859-1"},
		{"utf-8 called latin-1", "text/plain; charset=iso-8859-1", "", "é", "é", ""},
		{"an unknown set", "text/plain; charset=nonesuch", "", "\xe9", "6Q==", "in base64"},
		{"both", "text/xml; charset=utf-16", "gzip", compressed(gzip.NewWriter, "h\x00"), "h", "expanded from gzip, decoded from utf-16"},
		{
			"too much", "", "gzip", compressed(gzip.NewWriter, strings.Repeat("€", MaxExpanded/2)),
			strings.Repeat("€", MaxExpanded/3), "expanded from gzip, cut at 16 MiB",
		},
	} {
		m := Message{ContentType: new(jsonl.Text(c.contentType)), Body: new(jsonl.Text(c.body))}
		m.AMQP.ContentEncoding = jsonl.Text(c.coding)
		if text, steps := m.BodyText(); text != c.text || strings.Join(steps, ", ") != c.steps {
			t.Errorf("%s: got %.40q (%d bytes) by %q", c.name, text, len(text), steps)
		}
	}
}
