// Package server is the listening end of AMQP 1.0: SASL, connections, sessions, links and credit.
// It knows nothing of what the links are for. A [Handler] serves each link in a goroutine of its own.
//
// A connection has one goroutine that reads and one that writes, and no other touches the socket.
// So a peer that is slow holds back only its own links, and what is kept for it is bounded.
//
// Conn.mu guards a connection with all of its sessions and links. It is never held during I/O.
// Methods whose names end in Locked, and all of a session's, are for a caller that holds it.
package server

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/relbus/relbus/internal/gateway/codec"
)

// The limits of a connection.
const (
	// MaxFrameSize is the largest frame that is read or written.
	MaxFrameSize = 64 << 10
	// MaxLinks is the most links that a connection may have, and the most sessions.
	MaxLinks = 5000
	// MaxUntrustedLinks stands in for MaxLinks until [Conn.TrustUntil] is called.
	MaxUntrustedLinks = 16
	// IdleTimeout is how long a peer may send nothing, or read nothing. It is told half of that.
	IdleTimeout = 4 * time.Minute

	// maxHeld is how many bytes of unsettled messages stop the reading, and how many may be in parts.
	maxHeld = 32 << 20
	// minFrameSize is what the standard lets every peer assume.
	minFrameSize = 512
	// closeTimeout is how long a peer is given to read a close and answer it.
	closeTimeout = 2 * time.Second
	// minHeartbeat keeps a peer from asking for a busy loop.
	minHeartbeat = 50 * time.Millisecond
)

// Handler gives one connection its meaning.
type Handler interface {
	// Login checks the name and password of SASL PLAIN. The other mechanisms prove nothing, and all pass.
	Login(name, password string) error
	// Serve accepts a link and serves it until its context ends. The link is then detached, or
	// refused if it was never accepted. An error should be a [*codec.Error], which the peer is told.
	Serve(*Link) error
}

// Config configures a Conn.
type Config struct {
	Handler     Handler
	ContainerID string
	// TimeToAuthenticate is how long the connection may stay without being trusted.
	TimeToAuthenticate time.Duration
	// Forgotten answers a peer that asks to settle a delivery which is not, or no longer, known.
	Forgotten codec.Composite
}

// Conn is one connection.
type Conn struct {
	config Config
	socket net.Conn
	reader *bufio.Reader
	// observer is nil unless the context of Serve has one.
	observer Observer
	// handlers counts the calls of Handler.Serve.
	handlers sync.WaitGroup

	mu sync.Mutex
	// changed tells of room in out or in a session's window, of less being held, and of anything's end.
	changed sync.Cond
	out     outbox
	// frameSize is the largest that both ends take.
	frameSize int
	// sessions is by the peer's channel, and channels has our own.
	sessions map[uint16]*session
	channels numbers
	links    int
	// held counts the bytes of the peer's whole messages until they are settled, and partial those of the others.
	held, partial int
	// unanswered counts the peer's transfers and dispositions that a handler has yet to settle.
	unanswered int
	presettled presettled
	// trustedUntil is zero until the peer has proved who it is.
	trustedUntil time.Time
	// deadline ends the connection if it is not trusted or, after a close, if the peer does not answer.
	deadline *time.Timer
	isOpen   bool
	// farewell is the error to close with once the connection is open and nothing is unanswered.
	farewell *codec.Error
	// cause is why the connection has ended, or nil. No frame is acted on after that.
	cause error
}

// NewConn returns a connection that has not yet read the peer's first header.
func NewConn(socket net.Conn, config Config) *Conn {
	c := &Conn{config: config, socket: socket, frameSize: minFrameSize, sessions: map[uint16]*session{}}
	c.reader = bufio.NewReaderSize(patientReader{socket}, 16<<10)
	c.changed.L = &c.mu
	c.out.wake = make(chan struct{}, 1)
	return c
}

// Serve runs the connection, and closes the socket. It returns when every link's handler has, with nil
// if the peer said goodbye and had no complaint. If ctx ends, the connection is cut.
func (c *Conn) Serve(ctx context.Context) (err error) {
	if c.observer, _ = ctx.Value(observerKey{}).(Observer); c.observer != nil {
		defer func() { c.observer.Ended(err) }()
	}
	defer context.AfterFunc(ctx, func() { c.cut(context.Cause(ctx)) })()
	c.mu.Lock()
	c.deadline = time.AfterFunc(c.config.TimeToAuthenticate, c.checkDeadline)
	c.mu.Unlock()
	defer c.deadline.Stop()
	var writer sync.WaitGroup
	writer.Go(c.write)

	err = c.read()
	fault, isFault := errors.AsType[*codec.Error](err)
	c.mu.Lock()
	if isFault {
		c.closeLocked(fault)
	}
	c.endLocked(err)
	c.mu.Unlock()
	if isFault || errors.Is(err, ErrHandshake) {
		c.linger()
	}
	// The answer to a close comes last, so that the peer knows that all it asked for is done.
	c.handlers.Wait()
	c.mu.Lock()
	c.closeLocked(nil)
	cause := c.cause
	c.mu.Unlock()
	writer.Wait()
	_ = c.socket.Close()
	if errors.Is(cause, errGoodbye) {
		return nil
	}
	return cause
}

// TrustUntil notes that the peer has proved who it is. It has TimeToAuthenticate from then on to do so again.
func (c *Conn) TrustUntil(until time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if until.After(c.trustedUntil) {
		c.trustedUntil = until
	}
}

// Shutdown closes the connection with an error once all that the peer has asked for is answered. Later
// messages are ignored, so the peer knows that they have not arrived. It may be called before Serve.
func (c *Conn) Shutdown(farewell *codec.Error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.farewell = farewell
	c.answeredLocked(0)
}

var errGoodbye = errors.New("the peer has closed the connection")

// read acts on the peer's frames until there is a cause to stop, which it returns.
func (c *Conn) read() error {
	if err := handshake(c.reader, c.sendRaw, c.config.Handler); err != nil {
		return err
	}
	for {
		frame, err := codec.ReadFrame(c.reader, MaxFrameSize)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return codec.Errorf(codec.ConnectionForced, "nothing was heard for %v: send heartbeats", IdleTimeout)
		} else if err != nil {
			return err
		}
		c.mu.Lock()
		err = c.handleLocked(frame)
		for c.cause == nil && (c.held > maxHeld || c.out.isOverfull()) {
			c.changed.Wait()
		}
		c.mu.Unlock()
		if err != nil {
			return err
		}
	}
}

func (c *Conn) handleLocked(frame codec.Frame) error {
	if goodbye, ok := frame.Body.(*codec.Close); ok {
		if goodbye.Error != nil {
			return errors.New("the peer has closed the connection with " + goodbye.Error.Error())
		}
		return errGoodbye
	}
	if frame.Body == nil || c.cause != nil {
		return nil
	}
	open, isOpen := frame.Body.(*codec.Open)
	begin, isBegin := frame.Body.(*codec.Begin)
	_, isDetach := frame.Body.(*codec.Detach)
	switch s := c.sessions[frame.Channel]; {
	case frame.IsSASL || isOpen == c.isOpen:
		return codec.Errorf(codec.IllegalState, "a %T came out of turn: a connection begins with one open", frame.Body)
	case isOpen:
		c.openLocked(open)
		return nil
	case isBegin && s == nil:
		return c.beginLocked(frame.Channel, begin)
	case s == nil && isDetach: // Python's SDK ends a session first, and then detaches its links.
		return nil
	case s == nil:
		return codec.Errorf(codec.IllegalState, "a %T came on channel %d, which has no session", frame.Body, frame.Channel)
	default:
		return s.handle(frame)
	}
}

func (c *Conn) openLocked(peer *codec.Open) {
	c.isOpen, c.frameSize = true, int(max(min(peer.MaxFrameSize, MaxFrameSize), minFrameSize))
	if peer.IdleTimeout > 0 {
		c.out.heartbeat = max(time.Duration(peer.IdleTimeout)*time.Millisecond/2, minHeartbeat)
	}
	c.out.add(0, &codec.Open{
		ContainerID: c.config.ContainerID, MaxFrameSize: MaxFrameSize, ChannelMax: MaxLinks - 1, IdleTimeout: uint32(IdleTimeout.Milliseconds() / 2),
	}, nil)
	c.answeredLocked(0)
}

func (c *Conn) beginLocked(peerChannel uint16, peer *codec.Begin) error {
	if limit := c.maxLinksLocked(); c.channels.inUse() >= limit {
		return codec.Errorf(codec.ResourceLimitExceeded, "this connection may have %d sessions: end some, or open another connection", limit)
	}
	c.sessions[peerChannel] = beginSession(c, peerChannel, peer)
	return nil
}

func (c *Conn) maxLinksLocked() int {
	if c.trustedUntil.IsZero() {
		return MaxUntrustedLinks
	}
	return MaxLinks
}

// answeredLocked notes that n transfers or dispositions are dealt with, and closes if a Shutdown was waiting for that.
func (c *Conn) answeredLocked(n int) {
	if c.unanswered -= n; c.unanswered == 0 && c.farewell != nil && c.isOpen {
		c.closeLocked(c.farewell)
	}
}

// closeLocked writes the last frame, whose error may be nil.
func (c *Conn) closeLocked(fault *codec.Error) {
	if c.out.isClosed {
		return
	}
	if c.isOpen {
		c.out.add(0, &codec.Close{Error: c.fitLocked(fault)}, nil)
	}
	c.out.close()
	c.deadline.Reset(closeTimeout)
	if fault != nil {
		c.endLocked(fault)
	}
}

// endLocked ends every link. The first cause holds.
func (c *Conn) endLocked(cause error) {
	if c.cause != nil {
		return
	}
	c.cause = cause
	for _, s := range c.sessions {
		s.endLinks()
	}
	c.changed.Broadcast()
}

// cut ends the connection without a word.
func (c *Conn) cut(cause error) {
	c.mu.Lock()
	c.out.close()
	c.endLocked(cause)
	c.mu.Unlock()
	_ = c.socket.Close()
}

// linger reads until the peer hangs up. To close a socket with unread data would reset it, and the peer might never see why.
func (c *Conn) linger() {
	c.mu.Lock()
	c.closeLocked(nil)
	c.mu.Unlock()
	_, _ = io.Copy(io.Discard, c.reader)
}

func (c *Conn) checkDeadline() {
	c.mu.Lock()
	isOverdue := c.out.isClosed
	if left := time.Until(c.trustedUntil.Add(c.config.TimeToAuthenticate)); left > 0 && !isOverdue {
		c.deadline.Reset(left)
	} else {
		c.closeLocked(codec.Errorf(codec.UnauthorizedAccess, "the connection has had no valid token for %v: put one first", c.config.TimeToAuthenticate))
	}
	c.mu.Unlock()
	if isOverdue {
		c.cut(os.ErrDeadlineExceeded)
	}
}

// fitLocked shortens an error's description, if need be, so that it fits into a frame.
func (c *Conn) fitLocked(fault *codec.Error) *codec.Error {
	room := c.frameSize - minFrameSize/2
	if fault == nil || len(fault.Description) <= room {
		return fault
	}
	return &codec.Error{Condition: fault.Condition, Description: strings.ToValidUTF8(fault.Description[:room], "")}
}

func (c *Conn) sendRaw(data []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.out.addRaw(data)
}

// write sends what gathers in the outbox, and heartbeats, until the outbox is closed and empty.
func (c *Conn) write() {
	silence := time.NewTimer(0)
	silence.Stop()
	defer silence.Stop()
	for isLast := false; !isLast; {
		isSilent := false
		select {
		case <-c.out.wake:
		case <-silence.C:
			isSilent = true
		}
		c.mu.Lock()
		if isSilent {
			c.out.add(0, nil, nil)
		}
		data, heartbeat := c.out.take(), c.out.heartbeat
		isLast = c.out.isClosed
		c.changed.Broadcast()
		c.mu.Unlock()
		if data == nil {
			continue
		}
		if err := writeAll(c.socket, data); err != nil {
			c.cut(err)
			return
		}
		if heartbeat > 0 {
			silence.Reset(heartbeat)
		}
	}
}

// patientReader gives each read IdleTimeout.
type patientReader struct{ net.Conn }

func (r patientReader) Read(p []byte) (int, error) {
	if err := r.SetReadDeadline(time.Now().Add(IdleTimeout)); err != nil {
		return 0, err
	}
	return r.Conn.Read(p)
}
