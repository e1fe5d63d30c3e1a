package server

import (
	"net"
	"sync"
	"time"

	"github.com/relbus/relbus/internal/gateway/codec"
)

const (
	// outboxRoom is how many bytes may wait for the socket before messages are held back.
	outboxRoom = 256 << 10
	// outboxLimit is how many stop the reading. Messages alone never reach it, so a peer
	// with one thread can finish a long write before it reads what it has asked for.
	outboxLimit = 4 * outboxRoom
)

// buffers lets an idle connection hold none.
var buffers = sync.Pool{New: func() any { return new([]byte) }}

// outbox gathers frames while the writer is busy, so that they share a system call.
type outbox struct {
	wake chan struct{}
	// heartbeat is how long the peer may be left without a frame, or 0.
	heartbeat time.Duration
	// data is nil when nothing waits.
	data     *[]byte
	isClosed bool
}

func (o *outbox) add(channel uint16, body codec.Composite, payload []byte) {
	if o.prepare() {
		*o.data = codec.AppendFrame(*o.data, codec.Frame{Channel: channel, Body: body, Payload: payload})
	}
}

func (o *outbox) addRaw(data []byte) {
	if o.prepare() {
		*o.data = append(*o.data, data...)
	}
}

// prepare reports whether more may be added.
func (o *outbox) prepare() bool {
	if o.data == nil && !o.isClosed {
		o.data = buffers.Get().(*[]byte)
		signal(o.wake)
	}
	return !o.isClosed
}

// close drops whatever is added later.
func (o *outbox) close() {
	o.isClosed = true
	signal(o.wake)
}

// take returns what waits, for writeAll, or nil.
func (o *outbox) take() *[]byte {
	data := o.data
	o.data = nil
	return data
}

func (o *outbox) hasRoom() bool    { return o.data == nil || len(*o.data) < outboxRoom }
func (o *outbox) isOverfull() bool { return o.data != nil && len(*o.data) > outboxLimit }

// writeAll writes a buffer, and gives it up.
func writeAll(socket net.Conn, data *[]byte) error {
	err := socket.SetWriteDeadline(time.Now().Add(IdleTimeout))
	if err == nil {
		_, err = socket.Write(*data)
	}
	*data = (*data)[:0]
	buffers.Put(data)
	return err
}

// signal wakes the waiter on a channel of capacity one, now or when it next waits.
func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
