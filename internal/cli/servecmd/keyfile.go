package servecmd

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/relbus/relbus/internal/format/textfile"
	"github.com/relbus/relbus/internal/gateway/auth"
	"github.com/relbus/relbus/internal/ops"
)

// readKeys reads a file that a gateway could start with.
func readKeys(path string) (auth.File, *auth.Keyring, error) {
	file, err := parseKeys(path)
	if err != nil {
		return file, nil, err
	}
	keys, err := auth.NewKeyring(file.Keys...)
	if err != nil {
		return file, nil, fmt.Errorf("%s: %w", path, err)
	}
	return file, keys, nil
}

func parseKeys(path string) (auth.File, error) {
	text, err := textfile.Read(path, auth.MaxFile)
	if err != nil {
		return auth.File{}, fmt.Errorf("--keys: %w", err)
	}
	file, err := auth.ParseFile(text)
	if err != nil {
		return file, fmt.Errorf("%s: %w", path, err)
	}
	return file, nil
}

// editKeys changes a key file, or makes it, all at once. The new text goes to a second file that only one run can create,
// so that two runs cannot each drop the other's key.
func editKeys(path string, change func(*auth.File) error) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	next, err := os.OpenFile(path+".lock", os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("another run is changing %s: try again, or if there is none, remove %[1]s.lock", path)
	} else if err != nil {
		return err
	}
	if err = cmp.Or(writeChanged(next, path, change), next.Sync(), next.Close()); err == nil {
		err = os.Rename(next.Name(), path)
	}
	if err != nil {
		_ = os.Remove(next.Name())
	}
	return err
}

func writeChanged(next *os.File, path string, change func(*auth.File) error) error {
	file, err := parseKeys(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := change(&file); err != nil {
		return err
	}
	if _, err := auth.NewKeyring(file.Keys...); err != nil {
		return ops.Invalidf("%w", err)
	}
	text, err := file.Marshal()
	if err != nil {
		return err
	} else if len(text) > auth.MaxFile {
		return fmt.Errorf("%s would have over %d KiB, which is the limit: remove some keys", path, auth.MaxFile>>10)
	}
	if old, err := os.Stat(path); err == nil {
		if err := next.Chmod(old.Mode().Perm()); err != nil {
			return err
		}
	}
	_, err = next.Write(text)
	return err
}
