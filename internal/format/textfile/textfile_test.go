package textfile_test

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/relbus/relbus/internal/format/textfile"
)

func inUTF16(text string, order binary.AppendByteOrder) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestDecodeGivesOneTextForEveryWayOfSavingIt(t *testing.T) {
	const want = "a=é\n\nb=🐇\ufffd\n"
	windows := strings.ReplaceAll(want, "\n", "\r\n")
	for name, data := range map[string]string{
		"plain":           want,
		"BOM":             "\ufeff" + want,
		"CRLF":            windows,
		"CR":              strings.ReplaceAll(want, "\n", "\r"),
		"converted twice": strings.ReplaceAll(want, "\n", "\r\r\n"),
		"UTF-16LE":        inUTF16("\ufeff"+windows, binary.LittleEndian),
		"UTF-16BE":        inUTF16("\ufeff"+windows, binary.BigEndian),
	} {
		if got, err := textfile.Decode([]byte(data), len(data)); got != want || err != nil {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestDecodeLocatesWhatIsNotText(t *testing.T) {
	start := inUTF16("\ufeffsecret\né", binary.LittleEndian)
	for name, data := range map[string]string{
		"Latin-1":        "secret\r\né\xe9",
		"zero byte":      "secret\né\x00",
		"odd length":     start + "x",
		"half a pair":    start + "\x3d\xd8",
		"lone surrogate": start + "\x3d\xd8x\x00",
	} {
		_, err := textfile.Decode([]byte(data), 100)
		if e, ok := errors.AsType[*textfile.EncodingError](err); !ok || e.Line != 2 || e.Column != 2 || strings.Contains(e.Error(), "secret") {
			t.Errorf("%s: got %v, want an error at line 2, column 2 that quotes nothing", name, err)
		}
	}
}

func TestDecodeRefusesUTF16WithoutAMark(t *testing.T) {
	for _, order := range []binary.AppendByteOrder{binary.LittleEndian, binary.BigEndian} {
		_, err := textfile.Decode([]byte(inUTF16("secret", order)), 100)
		if err == nil || !strings.Contains(err.Error(), "without a byte order mark: save it as UTF-8") {
			t.Errorf("%v: got %v", order, err)
		}
	}
}

func TestDecodeKeepsCharactersThatStraddleABuffer(t *testing.T) {
	want := strings.Repeat("\ufffd🐇a", 10_000)
	for _, data := range []string{want, "\ufeff" + want, inUTF16("\ufeff"+want, binary.LittleEndian), inUTF16("\ufeff"+want, binary.BigEndian)} {
		if got, err := textfile.Decode([]byte(data), len(data)); got != want || err != nil {
			t.Errorf("%.4q: got %d of %d bytes, %v", data, len(got), len(want), err)
		}
	}
}

func TestRead(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	if _, err := textfile.Read(path, 1); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file: got %v", err)
	}
	if err := os.WriteFile(path, []byte(strings.Repeat("x", 1025)), 0o600); err != nil {
		t.Fatal(err)
	}
	if text, err := textfile.Read(path, 1025); len(text) != 1025 || err != nil {
		t.Errorf("at the limit: got %d bytes, %v", len(text), err)
	}
	if _, err := textfile.Read(path, 1024); !errors.Is(err, textfile.ErrTooLarge) || !strings.Contains(err.Error(), "1 KiB") {
		t.Errorf("over the limit: got %v", err)
	}
}
