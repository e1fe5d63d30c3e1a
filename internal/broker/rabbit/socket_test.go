package rabbit

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"testing"
	"time"
)

// The kernel's buffers are small, so a publisher's own write is often cut short and the goroutine has to finish it.
func TestSocketKeepsItsBytesInOrder(t *testing.T) {
	near, far := tcpPair(t)
	s := newSocket(near, near, time.Minute)
	defer func() { _ = s.Close() }()

	source := rand.NewChaCha8([32]byte{1})
	random, want := rand.New(source), make([]byte, 2<<20)
	_, _ = source.Read(want)
	received := make(chan []byte)
	go func() {
		got, _ := io.ReadAll(io.LimitReader(far, int64(len(want))))
		received <- got
	}()

	for rest := want; len(rest) > 0; {
		n := min(len(rest), 1+random.IntN(corkLimit+1000))
		s.publishers.Store(1 + random.Int32N(4)/3)
		s.cork()
		if err := s.awaitRoom(t.Context()); err != nil {
			t.Fatal(err)
		}
		_, _ = s.Write(rest[:n])
		s.uncork()
		rest = rest[n:]
		if random.IntN(4) == 0 {
			time.Sleep(time.Millisecond) // The goroutine may fall idle.
		}
	}
	if got := <-received; !bytes.Equal(got, want) {
		t.Errorf("the %d bytes received differ from the %d sent", len(got), len(want))
	}
}

func tcpPair(t *testing.T) (near, far *net.TCPConn) {
	t.Helper()
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	must(err)
	defer func() { _ = listener.Close() }()
	near, err = net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
	must(err)
	far, err = listener.AcceptTCP()
	must(err)
	t.Cleanup(func() { _ = far.Close() })
	must(near.SetWriteBuffer(4 << 10))
	must(far.SetReadDeadline(time.Now().Add(time.Minute)))
	return near, far
}
