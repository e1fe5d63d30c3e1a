// Package jsonl reads JSON Lines as people save them, one line in memory at a
// time, and gives arbitrary bytes a JSON form.
package jsonl

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"
	"unicode/utf8"

	"github.com/relbus/relbus/internal/format/textfile"
)

// MaxLine has room for the largest message, however it is escaped by [Text].
const MaxLine = 64 << 20

// Line is a line that is not blank, without its end.
type Line struct {
	// Number counts from 1.
	Number int
	// Data is valid until the next line is read.
	Data []byte
}

// Lines yields the lines of UTF-8 text, or of UTF-16 text with a byte order
// mark, with any kind of line end. An error comes last, with its line's number.
func Lines(r io.Reader) iter.Seq2[Line, error] {
	return func(yield func(Line, error) bool) {
		s := splitter{in: bufio.NewReader(textfile.NewReader(bufio.NewReaderSize(r, 64<<10)))}
		for number, end := 1, false; !end; number++ {
			err := s.next()
			if end = errors.Is(err, io.EOF); end {
				err = nil
			}
			line := Line{number, bytes.TrimLeft(s.line, "\ufeff")}
			if err == nil && !utf8.Valid(line.Data) {
				err = errors.New("it is not UTF-8: save the file as UTF-8")
			}
			if err != nil {
				yield(Line{Number: number}, err)
				return
			}
			if len(bytes.TrimSpace(line.Data)) > 0 && !yield(line, nil) {
				return
			}
		}
	}
}

// splitter gives a line as soon as it ends, so that it suits a pipe.
type splitter struct {
	in      *bufio.Reader
	line    []byte
	afterCR bool
}

func (s *splitter) next() error {
	for s.line = s.line[:0]; ; {
		if _, err := s.in.Peek(1); err != nil {
			return err
		}
		chunk, _ := s.in.Peek(s.in.Buffered())
		end := bytes.IndexAny(chunk, "\r\n")
		if end < 0 {
			end = len(chunk)
		}
		if len(s.line)+end > MaxLine {
			return fmt.Errorf("it is longer than %d MiB", MaxLine>>20)
		}
		s.line = append(s.line, chunk[:end]...)
		ended := end < len(chunk)
		restOfCRLF := s.afterCR && chunk[0] == '\n'
		s.afterCR = ended && chunk[end] == '\r'
		_, _ = s.in.Discard(min(end+1, len(chunk)))
		if ended && !restOfCRLF {
			return nil
		}
	}
}

// Decode reads the line's one object into a struct, and refuses a field that the struct lacks.
func (l Line) Decode(into any) error {
	const oneEach = "each line must be one whole JSON object, as jq -c prints it"
	data := bytes.TrimSpace(l.Data)
	if !bytes.HasPrefix(data, []byte("{")) {
		return errors.New(oneEach)
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(into)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		name := mismatch.Field[strings.LastIndexByte(mismatch.Field, '.')+1:] // The path has Go's names in it.
		return fmt.Errorf("field %q cannot be this %s", name, mismatch.Value)
	}
	switch _, malformed := errors.AsType[*json.SyntaxError](err); {
	case malformed, errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("%w: %s", err, oneEach)
	case err != nil:
		return fmt.Errorf("%.300s", strings.TrimPrefix(err.Error(), "json: "))
	case decoder.InputOffset() < int64(len(data)):
		return errors.New("there is more after the object: " + oneEach)
	}
	return nil
}

// CheckFirst lets check read r and then rewinds it, if r can be rewound as a file can and a pipe cannot.
func CheckFirst(r io.Reader, check func() error) error {
	seeker, ok := r.(io.Seeker)
	if !ok {
		return nil
	}
	start, err := seeker.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil //nolint:nilerr // It is a pipe.
	}
	if err := check(); err != nil {
		return err
	}
	_, err = seeker.Seek(start, io.SeekStart)
	return err
}
