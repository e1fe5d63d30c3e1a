package messagepages

import (
	"fmt"
	"io"
	"os"

	"github.com/relbus/relbus/internal/console/shell"
	"github.com/relbus/relbus/internal/ops"
)

// maxExport is the size of the largest export, and of all that are kept.
const maxExport = 1 << 30

// exportFile holds an export until it is downloaded, so that a slow browser does not keep the letters hidden.
type exportFile struct {
	// Size is how many bytes it has.
	Size int

	file  *os.File
	limit int
	// isNamed is set on Windows, where an open file cannot lose its name.
	isNamed bool
}

func newExportFile(limit int) (*exportFile, error) {
	file, err := os.CreateTemp("", "relbus-export-*")
	if err != nil {
		return nil, fmt.Errorf("an export needs a temporary file: %w; set TMPDIR, or use 'relbus dlq export'", err)
	}
	// With no name, not even a crash leaves messages on the disk.
	return &exportFile{file: file, limit: limit, isNamed: os.Remove(file.Name()) != nil}, nil
}

func (f *exportFile) Write(line []byte) (int, error) {
	if f.Size+len(line) > f.limit {
		return 0, ops.Blockedf("the console exports up to %s: export fewer letters, or use 'relbus dlq export'", shell.Bytes(f.limit))
	}
	n, err := f.file.Write(line)
	f.Size += n
	return n, err
}

// copyTo may run for several downloads at once.
func (f *exportFile) copyTo(w io.Writer) error {
	_, err := io.Copy(w, io.NewSectionReader(f.file, 0, int64(f.Size)))
	return err
}

func (f *exportFile) remove() {
	_ = f.file.Close() // Nobody needs its content any more.
	if f.isNamed {
		_ = os.Remove(f.file.Name())
	}
}
