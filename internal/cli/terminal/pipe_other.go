//go:build !linux

package terminal

import (
	"context"
	"os"
)

// awaitReader does nothing here, where a writer cannot tell how much of a pipe is unread.
func awaitReader(context.Context, *os.File) error { return nil }
