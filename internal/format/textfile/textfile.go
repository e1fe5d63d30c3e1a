// Package textfile reads text files as people save them: in UTF-8 or UTF-16,
// with or without a byte order mark, and with any kind of line end. It gives
// UTF-8 with "\n". Its errors never quote the file, which may hold passwords.
package textfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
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
	text, complete := string(data), true
	if order := utf16Order(data); order != nil {
		text, complete = fromUTF16(data, order)
	}
	text = unixLines.Replace(strings.TrimLeft(text, "\ufeff"))

	for i, r := range text {
		if r == 0 {
			return "", errorAfter(text[:i], "a zero byte shows that this is not UTF-8 or UTF-16 text: save it as UTF-8")
		}
		if r == utf8.RuneError && !strings.HasPrefix(text[i:], string(utf8.RuneError)) {
			return "", errorAfter(text[:i], "this character is not UTF-8: save the file as UTF-8")
		}
	}
	if !complete {
		return "", errorAfter(text, "the UTF-16 text breaks off inside a character: save the file again, as UTF-8")
	}
	return text, nil
}

var unixLines = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n")

// utf16Order goes by the byte order mark or, lacking one, by the zero half of a first ASCII character.
func utf16Order(data []byte) binary.ByteOrder {
	switch {
	case len(data) < 2:
		return nil
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}), data[0] != 0 && data[1] == 0:
		return binary.LittleEndian
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}), data[0] == 0 && data[1] != 0:
		return binary.BigEndian
	default:
		return nil
	}
}

// fromUTF16 decodes up to the first broken character.
func fromUTF16(data []byte, order binary.ByteOrder) (text string, complete bool) {
	var out strings.Builder
	for ; len(data) >= 2; data = data[2:] {
		r := rune(order.Uint16(data))
		if utf16.IsSurrogate(r) {
			if len(data) < 4 {
				break
			}
			if r = utf16.DecodeRune(r, rune(order.Uint16(data[2:]))); r == utf8.RuneError {
				break
			}
			data = data[2:]
		}
		out.WriteRune(r)
	}
	return out.String(), len(data) == 0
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
