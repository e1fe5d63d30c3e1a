package view

import (
	"cmp"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"encoding/base64"
	"fmt"
	"io"
	"mime"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/relbus/relbus/internal/format/jsonl"
)

// MaxExpanded is how much of a compressed body is shown. A small message can expand to any size.
const MaxExpanded = 16 << 20

// BodyText gives the body for people to read, and says how that was got from its bytes. It
// undoes gzip, deflate and a character set. What is no text even then is the body in base64.
func (j *Message) BodyText() (text string, steps []string) {
	switch text, steps = j.decodedBody(); {
	case jsonl.Text(text).Readable():
		return text, steps
	case j.Body.Readable():
		return string(*j.Body), nil
	default:
		return base64.StdEncoding.EncodeToString([]byte(*j.Body)), []string{"in base64"}
	}
}

// IsCompressed reports whether the body is compressed as its content encoding says.
func (j *Message) IsCompressed() bool {
	_, ok := expand(string(*j.Body), j.coding())
	return ok
}

func (j *Message) coding() string {
	return strings.ToLower(strings.TrimSpace(string(j.AMQP.ContentEncoding)))
}

// decodedBody may return what is no text.
func (j *Message) decodedBody() (text string, steps []string) {
	text = string(*j.Body)
	coding := j.coding()
	isCut := false
	if expanded, ok := expand(text, coding); ok {
		text, steps = expanded, append(steps, "expanded from "+coding)
		if isCut = len(text) > MaxExpanded; isCut {
			text, steps = text[:MaxExpanded], append(steps, fmt.Sprintf("cut at %d MiB", MaxExpanded>>20))
		}
	}
	if charset, decoder := j.charset(coding, text); decoder != nil {
		// A byte order mark overrules the label. A character that cannot be decoded shows that the label is wrong.
		decoded, _, err := transform.String(unicode.BOMOverride(decoder), text)
		if err == nil && (isCut || !strings.ContainsRune(decoded, utf8.RuneError)) && decoded != text {
			text, steps = decoded, append(steps, "decoded from "+charset)
		}
	}
	for cut := 1; isCut && cut < utf8.UTFMax && !utf8.ValidString(text); cut++ { // The cut may have split a character.
		text = text[:len(text)-1]
	}
	return text, steps
}

// expand returns up to one byte more than MaxExpanded. It reports false unless the body is compressed as it says.
func expand(body, coding string) (string, bool) {
	var (
		reader io.Reader
		err    error
	)
	switch coding {
	case "gzip", "x-gzip":
		reader, err = gzip.NewReader(strings.NewReader(body))
	case "deflate": // HTTP means zlib's format by it, and .NET the bare stream.
		if reader, err = zlib.NewReader(strings.NewReader(body)); err != nil {
			reader, err = flate.NewReader(strings.NewReader(body)), nil
		}
	default:
		return "", false
	}
	var expanded strings.Builder
	if err == nil {
		_, err = io.Copy(&expanded, io.LimitReader(reader, MaxExpanded+1))
	}
	return expanded.String(), err == nil
}

// charset returns nil for UTF-8, and for what it does not know. Some clients name the character set as the content encoding.
func (j *Message) charset(coding, text string) (name string, decoder *encoding.Decoder) {
	if j.ContentType != nil {
		_, parameters, _ := mime.ParseMediaType(string(*j.ContentType))
		name = strings.ToLower(parameters["charset"])
	}
	if name = cmp.Or(name, coding); strings.HasPrefix(text, "\xff\xfe") || strings.HasPrefix(text, "\xfe\xff") {
		name = "utf-16"
	}
	known, err := htmlindex.Get(name)
	// UTF-8 under the name of a one-byte set is far more common than text in that set which is valid UTF-8 too.
	if err != nil || known == unicode.UTF8 || jsonl.Text(text).Readable() && !strings.HasPrefix(name, "utf-16") {
		return "", nil
	}
	return name, known.NewDecoder()
}
