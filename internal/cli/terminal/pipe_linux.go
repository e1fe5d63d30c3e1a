package terminal

import (
	"context"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// awaitReader waits until a pipe is empty. A write alone proves nothing: the pipe's buffer is lost with its reader.
func awaitReader(ctx context.Context, file *os.File) error {
	if info, err := file.Stat(); err != nil || info.Mode()&os.ModeNamedPipe == 0 {
		return err
	}
	fd := int(file.Fd())
	for pause := 20 * time.Microsecond; ; pause = min(2*pause, 20*time.Millisecond) {
		// Whether the reader has gone comes first, since it may read and leave in between.
		events := []unix.PollFd{{Fd: int32(fd)}} //nolint:gosec // A descriptor fits.
		_, _ = unix.Ppoll(events, new(unix.NsecToTimespec(int64(pause))), nil)
		switch unread, err := unix.IoctlGetUint32(fd, unix.TIOCINQ); {
		case err != nil || unread == 0:
			return err
		case events[0].Revents&unix.POLLERR != 0:
			return unix.EPIPE
		case ctx.Err() != nil:
			return ctx.Err()
		}
	}
}
