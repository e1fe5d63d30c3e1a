//go:build unix

package rabbit

import (
	"net"
	"syscall"
)

// nonBlockingWriter returns a function that writes what fits in the kernel's
// buffer. It writes nothing to a TLS stream, or after an error, which the next
// ordinary write then meets.
func nonBlockingWriter(stream net.Conn) func([]byte) int {
	var raw syscall.RawConn
	if tcp, ok := stream.(*net.TCPConn); ok {
		raw, _ = tcp.SyscallConn()
	}
	return func(p []byte) (n int) {
		if raw != nil && len(p) > 0 {
			_ = raw.Write(func(fd uintptr) bool {
				n, _ = syscall.Write(int(fd), p) //nolint:gosec // A descriptor fits.
				return true
			})
		}
		return max(n, 0)
	}
}
