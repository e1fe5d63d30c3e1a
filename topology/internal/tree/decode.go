package tree

import (
	"errors"

	"github.com/relbus/relbus/internal/format/textfile"
)

// Decode is [textfile.Decode], with a location for its errors.
func Decode(file string, data []byte, limit int) (string, *Error) {
	text, err := textfile.Decode(data, limit)
	if encoding, ok := errors.AsType[*textfile.EncodingError](err); ok {
		return "", Errorf(&Location{File: file, Line: encoding.Line, Column: encoding.Column}, "%s", encoding.Cause)
	} else if err != nil {
		return "", Errorf(&Location{File: file}, "%v", err)
	}
	return text, nil
}
