package integration_test

import (
	"io"
	"net"
	"sync"
	"testing"
)

// startBalancer gives each connection to the next host that takes it, so that
// the connections of one client land on different nodes. It returns its address.
func startBalancer(t *testing.T, hosts []string) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	var goroutines sync.WaitGroup
	pipe := func(from, to net.Conn) {
		_, _ = io.Copy(to, from) // However it ends, the other direction must end too.
		_, _ = from.Close(), to.Close()
	}
	goroutines.Go(func() {
		for turn := 0; ; {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			var server net.Conn
			for range hosts {
				turn++
				if server, err = net.Dial("tcp", hosts[turn%len(hosts)]); err == nil {
					break
				}
			}
			if err != nil {
				_ = client.Close()
				continue
			}
			goroutines.Go(func() { pipe(client, server) })
			goroutines.Go(func() { pipe(server, client) })
		}
	})
	// Its clients are cleaned up first, which ends the pipes.
	t.Cleanup(func() {
		_ = listener.Close()
		goroutines.Wait()
	})
	return listener.Addr().String()
}
