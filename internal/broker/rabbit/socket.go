package rabbit

import (
	"bufio"
	"context"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// corkLimit is how much a corked socket gathers before it writes anyway.
	corkLimit = 32 << 10
	// backlogLimit is how much may wait to be written before publishers do.
	backlogLimit = 128 << 10
	// keptBufferLimit keeps one huge message from pinning its buffer for good.
	keptBufferLimit = 4 * backlogLimit
	readBufferSize  = 64 << 10
)

// socket is the connection as amqp091-go sees it. Write only buffers, and one
// goroutine sends what has gathered, so concurrent writers share system calls
// and none is stuck, holding the library's locks, when the broker stops reading.
// Publishers bound the buffer by calling awaitRoom. See uncork for the one shortcut.
type socket struct {
	tcp    net.Conn
	stream net.Conn // tcp, or TLS over it
	in     *bufio.Reader
	// tryWrite writes as much as the stream takes at once, which may be nothing.
	tryWrite func([]byte) int
	// silence is how long the broker may say nothing before it counts as gone.
	silence  time.Duration
	watchdog watchdog
	// publishers counts the calls that are writing or waiting for confirms.
	publishers atomic.Int32

	kick    chan struct{}
	closed  chan struct{}
	stopped chan struct{}
	once    sync.Once

	mu      sync.Mutex
	pending []byte
	corks   int
	writing bool          // send has taken bytes from pending, and not yet written them
	room    chan struct{} // non-nil while a publisher waits for the buffer to empty
	readErr error
}

func newSocket(tcp, stream net.Conn, silence time.Duration) *socket {
	s := &socket{
		tcp:      tcp,
		stream:   stream,
		in:       bufio.NewReaderSize(stream, readBufferSize),
		tryWrite: nonBlockingWriter(stream),
		silence:  silence,
		watchdog: watchdog{patience: silence / 2},
		kick:     make(chan struct{}, 1),
		closed:   make(chan struct{}),
		stopped:  make(chan struct{}),
	}
	go s.send()
	return s
}

// Read keeps the deadline itself. The library would arm it only at the first
// frame after the handshake, and wake a goroutine at each frame to renew it.
func (s *socket) Read(p []byte) (int, error) {
	if s.in.Buffered() == 0 {
		_ = s.tcp.SetReadDeadline(time.Now().Add(s.silence)) // If it is closed, Read says so.
	}
	n, err := s.in.Read(p)
	if err == nil {
		err = s.watchdog.hear(p[:n])
	}
	if err != nil {
		s.mu.Lock()
		s.readErr = err
		s.mu.Unlock()
	}
	return n, err
}

// readError is why reading failed, which the library passes on as text only.
func (s *socket) readError() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.readErr
}

func (s *socket) Write(p []byte) (int, error) {
	s.mu.Lock()
	s.pending = append(s.pending, p...)
	due := s.corks == 0 || len(s.pending) >= corkLimit
	s.mu.Unlock()
	if due {
		notify(s.kick)
	}
	return len(p), nil
}

// cork holds small writes back until uncork. Nothing but awaitRoom may block in between.
func (s *socket) cork() {
	s.mu.Lock()
	s.corks++
	s.mu.Unlock()
}

func (s *socket) uncork() {
	s.mu.Lock()
	s.corks--
	// A lone publisher writes for itself, if that cannot block, and so wakes no goroutine.
	if !s.writing && s.publishers.Load() == 1 && cap(s.pending) <= keptBufferLimit {
		n := s.tryWrite(s.pending)
		s.pending = s.pending[:copy(s.pending, s.pending[n:])]
	}
	due := len(s.pending) > 0 || s.room != nil
	s.mu.Unlock()
	if due {
		notify(s.kick)
	}
}

// awaitRoom returns nil when the buffer can take a message, or never will.
func (s *socket) awaitRoom(ctx context.Context) error {
	for {
		s.mu.Lock()
		if len(s.pending) < backlogLimit {
			s.mu.Unlock()
			return ctx.Err()
		}
		if s.room == nil {
			s.room = make(chan struct{})
		}
		room := s.room
		s.mu.Unlock()

		select {
		case <-room:
		case <-s.closed:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *socket) send() {
	defer close(s.stopped)
	var out []byte
	for {
		select {
		case <-s.kick:
		case <-s.closed:
			return
		}
		if s.publishers.Load() > 1 {
			s.gather()
		}
		s.mu.Lock()
		out, s.pending = s.pending, out[:0]
		s.writing = len(out) > 0
		if s.room != nil {
			close(s.room)
			s.room = nil
		}
		s.mu.Unlock()

		if len(out) == 0 {
			continue
		}
		if _, err := s.stream.Write(out); err != nil {
			return // Reading fails too, after it has had the broker's last words.
		}
		s.mu.Lock()
		s.writing = false
		s.mu.Unlock()
		if cap(out) > keptBufferLimit {
			out = nil
		}
	}
}

// gather yields for as long as that brings more to write. One confirm wakes many
// publishers, and the first to write again would otherwise get a system call,
// and a wake-up of the broker, to itself.
func (s *socket) gather() {
	for before := 0; ; runtime.Gosched() {
		s.mu.Lock()
		size := len(s.pending)
		s.mu.Unlock()
		if size == before || size >= corkLimit {
			return
		}
		before = size
	}
}

// Close drops what is buffered. It skips TLS's farewell, which can block.
func (s *socket) Close() error {
	s.once.Do(func() {
		close(s.closed)
		_ = s.tcp.Close()
	})
	<-s.stopped
	return nil
}

func notify(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}
