// Package amqptest has what the gateway's tests share: a client that speaks frame by frame, and generators of AMQP values.
package amqptest

import (
	"io"
	"math"
	"net"
	"slices"
	"strconv"
	"testing"

	"github.com/relbus/relbus/internal/gateway/codec"
)

// Peer is a client with one session, on channel 0. Its methods fail the test on an error.
type Peer struct {
	net.Conn
	t testing.TB
	// skipped has the frames that came before one that was expected.
	skipped                    []codec.Frame
	nextHandle, nextDeliveryID uint32
}

// NewPeer returns a Peer that has said nothing yet, and hangs up when the test ends.
func NewPeer(t testing.TB, conn net.Conn) *Peer {
	t.Cleanup(func() { _ = conn.Close() })
	return &Peer{Conn: conn, t: t}
}

func (p *Peer) ok(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

// Header sends a protocol header, and returns the server's.
func (p *Peer) Header(header string) string {
	p.t.Helper()
	_, err := io.WriteString(p.Conn, header)
	p.ok(err)
	answer := make([]byte, len(codec.HeaderAMQP))
	_, err = io.ReadFull(p.Conn, answer)
	p.ok(err)
	return string(answer)
}

// Login goes through SASL PLAIN, and returns the outcome's code.
func (p *Peer) Login(name, password string) uint8 {
	p.t.Helper()
	p.Header(codec.HeaderSASL)
	Expect[*codec.SASLMechanisms](p)
	p.SendFrame(codec.Frame{IsSASL: true, Body: &codec.SASLInit{Mechanism: "PLAIN", Response: []byte("\x00" + name + "\x00" + password)}})
	return Expect[*codec.SASLOutcome](p).Code
}

// Begin opens the connection, and a session with room for so many transfer frames.
func (p *Peer) Begin(open codec.Open, window uint32) *Peer {
	p.t.Helper()
	p.Header(codec.HeaderAMQP)
	p.Send(&open)
	Expect[*codec.Open](p)
	p.Send(&codec.Begin{IncomingWindow: window})
	Expect[*codec.Begin](p)
	return p
}

// Open is Begin with no limits.
func (p *Peer) Open() *Peer {
	p.t.Helper()
	return p.Begin(codec.Open{MaxFrameSize: math.MaxUint32}, math.MaxInt32)
}

// SendFrame writes a frame.
func (p *Peer) SendFrame(frame codec.Frame) {
	p.t.Helper()
	_, err := p.Write(codec.AppendFrame(nil, frame))
	p.ok(err)
}

// Send writes a frame without a payload.
func (p *Peer) Send(body codec.Composite) {
	p.t.Helper()
	p.SendFrame(codec.Frame{Body: body})
}

// Next returns the first frame that matches. It keeps the others for later calls.
func (p *Peer) Next(matches func(codec.Frame) bool) codec.Frame {
	p.t.Helper()
	for i := slices.IndexFunc(p.skipped, matches); ; {
		if i >= 0 {
			frame := p.skipped[i]
			p.skipped = slices.Delete(p.skipped, i, i+1)
			return frame
		}
		frame, err := codec.ReadFrame(p.Conn, math.MaxInt32)
		if err != nil {
			for _, frame := range p.skipped {
				p.t.Logf("skipped %T %+[1]v", frame.Body)
			}
			p.t.Fatal(err)
		}
		if p.skipped = append(p.skipped, frame); matches(frame) {
			i = len(p.skipped) - 1
		}
	}
}

// Expect returns the next performative of a type.
func Expect[T codec.Composite](p *Peer) T {
	p.t.Helper()
	return ExpectIf(p, func(T) bool { return true })
}

// ExpectIf returns the next performative of a type that matches.
func ExpectIf[T codec.Composite](p *Peer, matches func(T) bool) T {
	p.t.Helper()
	return p.Next(func(frame codec.Frame) bool {
		body, ok := frame.Body.(T)
		return ok && matches(body)
	}).Body.(T)
}

// Link is one of a Peer's links.
type Link struct {
	Handle uint32
	// Answer is the server's attach.
	Answer *codec.Attach
	peer   *Peer
	// received counts the link's deliveries to us.
	received uint32
}

// Attach gives an attach the next handle and a name, and waits for the answer, which may be a refusal.
func (p *Peer) Attach(attach codec.Attach) *Link {
	p.t.Helper()
	attach.Handle, attach.Name = p.nextHandle, "link-"+strconv.Itoa(int(p.nextHandle))
	p.nextHandle++
	p.Send(&attach)
	return &Link{Handle: attach.Handle, peer: p, Answer: ExpectIf(p, func(answer *codec.Attach) bool { return answer.Name == attach.Name })}
}

// Sender attaches a link that sends to an address.
func (p *Peer) Sender(address string) *Link {
	p.t.Helper()
	return p.Attach(codec.Attach{Target: &codec.Target{Address: address}})
}

// Receiver attaches a link that receives from an address, and has no credit yet.
func (p *Peer) Receiver(address string) *Link {
	p.t.Helper()
	return p.Attach(codec.Attach{IsReceiver: true, ReceiverSettleMode: 1, Source: &codec.Source{Address: address}})
}

// Transfer sends a delivery in one frame, and returns its id.
func (l *Link) Transfer(transfer codec.Transfer, payload []byte) uint32 {
	p := l.peer
	p.t.Helper()
	transfer.Handle, transfer.DeliveryID, transfer.DeliveryTag = l.Handle, new(p.nextDeliveryID), []byte("tag")
	p.nextDeliveryID++
	p.SendFrame(codec.Frame{Body: &transfer, Payload: payload})
	return *transfer.DeliveryID
}

// Send sends a message with a state, which may be nil, and returns its outcome.
func (l *Link) Send(m codec.Message, state codec.Composite) codec.Composite {
	l.peer.t.Helper()
	return l.peer.Outcome(true, l.Transfer(codec.Transfer{State: state}, codec.AppendMessage(nil, &m)))
}

// Outcome waits for the server's word on one of our deliveries or, unless isOurs, of its own.
func (p *Peer) Outcome(isOurs bool, id uint32) codec.Composite {
	p.t.Helper()
	return ExpectIf(p, func(d *codec.Disposition) bool { return d.IsReceiver == isOurs && d.First <= id && id <= *d.Last }).State
}

// Flow sets a receiver's credit.
func (l *Link) Flow(credit uint32, drain bool) {
	l.peer.t.Helper()
	l.peer.Send(&codec.Flow{IncomingWindow: math.MaxInt32, Handle: &l.Handle, DeliveryCount: &l.received, LinkCredit: &credit, Drain: drain})
}

// Drained waits for the answer to a drain, and returns the link's delivery count.
func (l *Link) Drained() uint32 {
	l.peer.t.Helper()
	l.received = *ExpectIf(l.peer, func(f *codec.Flow) bool { return f.Drain && *f.Handle == l.Answer.Handle && *f.LinkCredit == 0 }).DeliveryCount
	return l.received
}

// Receive waits for a delivery, and returns its last transfer and its whole payload.
func (l *Link) Receive() (transfer *codec.Transfer, payload []byte) {
	l.peer.t.Helper()
	for transfer == nil || transfer.More {
		frame := l.peer.Next(func(frame codec.Frame) bool {
			transfer, ok := frame.Body.(*codec.Transfer)
			return ok && transfer.Handle == l.Answer.Handle
		})
		transfer, payload = frame.Body.(*codec.Transfer), append(payload, frame.Payload...)
	}
	l.received++
	return transfer, payload
}

// Take gives credit for one message, and returns it with its delivery's id.
func (l *Link) Take() (codec.Message, uint32) {
	l.peer.t.Helper()
	l.Flow(1, false)
	transfer, payload := l.Receive()
	m, err := codec.DecodeMessage(payload)
	l.peer.ok(err)
	return m, *transfer.DeliveryID
}

// Settle gives one of the server's deliveries a state, and returns the answer.
func (p *Peer) Settle(id uint32, state codec.Composite) codec.Composite {
	p.t.Helper()
	p.Send(&codec.Disposition{IsReceiver: true, First: id, State: state})
	return p.Outcome(false, id)
}

// Detached waits for the server's detach, and returns its error, which may be nil.
func (l *Link) Detached() *codec.Error {
	l.peer.t.Helper()
	return ExpectIf(l.peer, func(d *codec.Detach) bool { return d.Handle == l.Answer.Handle }).Error
}

// Detach closes the link, and waits for the answer.
func (l *Link) Detach() *codec.Error {
	l.peer.t.Helper()
	l.peer.Send(&codec.Detach{Handle: l.Handle, Closed: true})
	return l.Detached()
}
