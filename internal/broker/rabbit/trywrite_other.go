//go:build !unix

package rabbit

import "net"

// nonBlockingWriter returns a function that writes nothing, as any write here may block.
func nonBlockingWriter(net.Conn) func([]byte) int {
	return func([]byte) int { return 0 }
}
