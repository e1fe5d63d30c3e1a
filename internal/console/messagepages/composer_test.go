package messagepages

import (
	"bytes"
	"compress/gzip"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/relbus/relbus/internal/format/jsonl"
	"github.com/relbus/relbus/internal/view"
)

func TestWhatAnEditMakesOfABody(t *testing.T) {
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, _ = packer.Write([]byte("a\nb"))
	_ = packer.Close()
	large := strings.Repeat("x", maxEditedBody+1)
	for _, c := range []struct{ name, body, coding, typed, file, want, wantCoding string }{
		{"untouched, with CRLF from the browser", "a\nb\rc", "", "a\r\nb\r\nc", "", "a\nb\rc", ""},
		{"edited", "a\nb", "", "a\r\nc", "", "a\nc", ""},
		{"edited, and it had CRLF", "a\r\nb", "", "a\r\nc", "", "a\r\nc", ""},
		{"emptied", "a", "", "", "", "", ""},
		{"compressed and untouched", packed.String(), "gzip", "a\r\nb", "", packed.String(), "gzip"},
		{"compressed and edited", packed.String(), "gzip", "a", "", "a", ""},
		{"UTF-16 and untouched", "\xff\xfeh\x00", "", "", "", "\xff\xfeh\x00", ""},
		{"large and untouched", large, "", "", "", large, ""},
		{"a file wins", "a", "", "b", "\x00\r", "\x00\r", ""},
	} {
		m := &view.Message{Body: new(jsonl.Text(c.body))}
		m.AMQP.ContentEncoding = jsonl.Text(c.coding)
		composer, err := composerOf(m)
		if err != nil {
			t.Fatal(err)
		}
		d, err := composer.draft(url.Values{"body": {c.typed}}, c.file, time.Now())
		if err != nil {
			t.Fatal(err)
		}
		if got := d.Remainder.Details.ContentEncoding; string(d.Body) != c.want || got != c.wantCoding {
			t.Errorf("%s: got %.40q in %q", c.name, d.Body, got)
		}
	}
}
