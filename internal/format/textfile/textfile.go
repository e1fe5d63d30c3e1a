// Package textfile reads text files as people save them: in UTF-8, or in UTF-16
// with a byte order mark, and with any kind of line end. It gives UTF-8 with
// "\n". Its errors never quote the file, which may hold passwords.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ErrTooLarge is wrapped by the error for a file of more bytes than its limit.
var ErrTooLarge = errors.New("the file is too large")

// EncodingError says where a file stops being text.
type EncodingError struct {
	// Line and Column count from 1.
	Line, Column int
	Cause        string
}

func (e *EncodingError) Error() string {
	return fmt.Sprintf("line %d, column %d: %s", e.Line, e.Column, e.Cause)
}

// Read returns the text of the file at path, which may be a pipe. Its errors name the path.
func Read(path string, limit int) (string, error) {
	data, err := ReadBytes(path, limit)
	if err != nil {
		return "", err
	}
	text, err := Decode(data, limit)
	if err != nil {
		return "", fmt.Errorf("%q: %w", path, err)
	}
	return text, nil
}

// ReadBytes reads just enough of a file for [Decode] to accept or refuse it.
func ReadBytes(path string, limit int) ([]byte, error) {
	file, err := os.Open(path) //nolint:gosec // Reading the file that the user names is the job.
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return io.ReadAll(io.LimitReader(file, int64(limit)+1))
}

// Decode returns data as text. Its error wraps [ErrTooLarge] or is an [*EncodingError].
func Decode(data []byte, limit int) (string, error) {
	if len(data) > limit {
		return "", fmt.Errorf("%w: the limit is %s", ErrTooLarge, size(limit))
	}
	decoded, err := io.ReadAll(NewReader(bytes.NewReader(data)))
	text := unixLines.Replace(strings.TrimLeft(string(decoded), "\ufeff"))
	for i, r := range text {
		if r == utf8.RuneError && !strings.HasPrefix(text[i:], string(utf8.RuneError)) {
			return "", errorAfter(text[:i], "this character is not UTF-8: save the file as UTF-8")
		}
	}
	if err != nil {
		return "", errorAfter(text, err.Error())
	}
	return text, nil
}

var unixLines = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n")

// NewReader streams r without its byte order mark, and as UTF-8 if the mark says
// UTF-16. It fails at a zero byte and at a broken UTF-16 character. Invalid UTF-8
// passes unchanged, for the caller to refuse.
func NewReader(r io.Reader) io.Reader {
	return transform.NewReader(r, textOnly{unicode.BOMOverride(transform.Nop)})
}

// textOnly stops a decoder where its output is not text.
type textOnly struct{ transform.Transformer }

func (t textOnly) Transform(dst, src []byte, atEOF bool) (nDst, nSrc int, err error) {
	nDst, nSrc, err = t.Transformer.Transform(dst, src, atEOF)
	if i := bytes.IndexByte(dst[:nDst], 0); i >= 0 {
		nDst, err = i, errors.New("a zero byte shows that this is binary, or UTF-16 without a byte order mark: save it as UTF-8")
	}
	// The decoder writes U+FFFD for a broken character, and reports nothing. Text may
	// hold U+FFFD too, so only more of them than the input spells out is a fault.
	count := func(in []byte, s string) int { return bytes.Count(in, []byte(s)) }
	in, out := src[:nSrc], dst[:nDst]
	if n := count(out, "\ufffd"); n > 0 && n > count(in, "\ufffd")+count(in, "\xfd\xff")+count(in, "\xff\xfd") {
		nDst, err = bytes.Index(out, []byte("\ufffd")), errors.New("the UTF-16 text breaks off inside a character: save the file again, as UTF-8")
	}
	return nDst, nSrc, err
}

func errorAfter(text, cause string) error {
	lastLine := text[strings.LastIndexByte(text, '\n')+1:]
	return &EncodingError{Line: strings.Count(text, "\n") + 1, Column: utf8.RuneCountInString(lastLine) + 1, Cause: cause}
}

func size(n int) string {
	switch {
	case n%(1<<20) == 0:
		return fmt.Sprintf("%d MiB", n>>20)
	case n%(1<<10) == 0:
		return fmt.Sprintf("%d KiB", n>>10)
	default:
		return fmt.Sprintf("%d bytes", n)
	}
}
