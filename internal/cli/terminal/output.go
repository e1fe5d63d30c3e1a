package terminal

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"os"

	"golang.org/x/term"
)

// Style is the parameter of a terminal's SGR sequence.
type Style string

// The styles.
const (
	Bold   Style = "1"
	Faint  Style = "2"
	Red    Style = "31"
	Green  Style = "32"
	Yellow Style = "33"
)

// Output is stdout or stderr. It remembers the first failed write and writes nothing after it,
// so a command can print freely and check [Output.Err] once.
type Output struct {
	w                io.Writer
	terminal, colour bool
	// columns gives the terminal's present width. It is nil for a file or a pipe.
	columns func() int
	err     error
}

// NewOutput wraps w. It uses colour on a terminal, unless NO_COLOR is set or TERM is "dumb".
func NewOutput(w io.Writer, getenv func(string) string) *Output {
	terminal := IsTerminal(w)
	o := &Output{w: w, terminal: terminal, colour: terminal && getenv("NO_COLOR") == "" && getenv("TERM") != "dumb"}
	if file, ok := w.(*os.File); ok && terminal {
		o.columns = func() int {
			columns, _, _ := term.GetSize(int(file.Fd()))
			return columns
		}
	}
	return o
}

// IsTerminal reports whether the output goes to a terminal.
func (o *Output) IsTerminal() bool { return o.terminal }

// IsRegularFile reports whether the output goes to a file on disk.
func (o *Output) IsRegularFile() bool { return IsRegularFile(o.w) }

// Raw returns what it wraps, for another program to write to.
func (o *Output) Raw() io.Writer { return o.w }

// Err returns the failure of a write or of [Output.Sync], if there was one.
func (o *Output) Err() error { return o.err }

// Write passes bytes on as they are. Text for people goes through [Output.Printf] instead.
func (o *Output) Write(p []byte) (n int, err error) {
	if o.err == nil {
		n, o.err = o.w.Write(p)
	}
	return n, o.err
}

// Sync returns once what was written is on disk or, on Linux, has been read from the pipe.
func (o *Output) Sync(ctx context.Context) error {
	if file, ok := o.w.(*os.File); ok && IsRegularFile(file) {
		o.err = file.Sync()
	} else if ok {
		o.err = awaitReader(ctx, file)
	}
	return o.err
}

// Paint cleans a value, and styles it if the output takes colour.
func (o *Output) Paint(s Style, value any) Safe {
	text := Sprintf("%v", value)
	if !o.colour {
		return text
	}
	return "\x1b[" + Safe(s) + "m" + text + "\x1b[0m"
}

// Printf prints text for people, with its arguments cleaned as by [Sprintf].
func (o *Output) Printf(format string, args ...any) {
	_, _ = io.WriteString(o, string(Sprintf(format, args...)))
}

// PrintJSON prints a command's whole result, indented.
func (o *Output) PrintJSON(value any) error { return o.encodeJSON(value, "  ") }

// PrintJSONLine prints one result of many, on one line.
func (o *Output) PrintJSONLine(value any) error { return o.encodeJSON(value, "") }

func (o *Output) encodeJSON(value any, indent string) error {
	var b bytes.Buffer
	encoder := json.NewEncoder(&b)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	_, err := o.Write(CleanJSON(b.Bytes()))
	return err
}

// IsTerminal reports whether a reader or writer is a terminal.
func IsTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// IsRegularFile reports whether a reader or writer is a file on disk.
func IsRegularFile(stream any) bool {
	file, ok := stream.(*os.File)
	if !ok {
		return false
	}
	info, err := file.Stat()
	return err == nil && info.Mode().IsRegular()
}
