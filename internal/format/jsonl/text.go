package jsonl

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// Text is any bytes. In JSON it is a string if they are readable, and otherwise
// {"base64": "..."}. This is a stored format.
type Text string

type binary struct {
	Base64 *[]byte `json:"base64"`
}

// Readable reports whether t is UTF-8 with no control characters but tabs and line ends.
func (t Text) Readable() bool {
	return utf8.ValidString(string(t)) && !strings.ContainsFunc(string(t), func(r rune) bool {
		return unicode.IsControl(r) && r != '\t' && r != '\n' && r != '\r'
	})
}

// MarshalJSON implements [json.Marshaler].
func (t Text) MarshalJSON() ([]byte, error) {
	if !t.Readable() {
		return json.Marshal(binary{new([]byte(t))})
	}
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false) // The caller's encoder decides.
	err := encoder.Encode(string(t))
	return bytes.TrimSpace(out.Bytes()), err
}

// UnmarshalJSON implements [json.Unmarshaler].
func (t *Text) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, (*string)(t)) == nil {
		return nil
	}
	var b binary
	if (Line{Data: data}).Decode(&b) != nil || b.Base64 == nil {
		return errors.New(`a body or other text must be a string, or {"base64": "..."} with valid base64`)
	}
	*t = Text(*b.Base64)
	return nil
}

// Time is t in RFC 3339, or "" if it is zero. Unlike [time.Time.MarshalJSON] it takes any year that a publisher made up.
func Time(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339Nano)
}
