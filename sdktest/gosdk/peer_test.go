package gosdk_test

import (
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/relbus/relbus/internal/gateway/amqptest"
	"github.com/relbus/relbus/internal/gateway/auth"
	"github.com/relbus/relbus/internal/gateway/codec"
)

// dial returns a client that speaks frame by frame, and has said nothing yet.
func (f *fixture) dial() *amqptest.Peer {
	f.t.Helper()
	conn := get(net.Dial("tcp", f.address))(f)
	deadline, _ := f.ctx.Deadline()
	f.ok(conn.SetDeadline(deadline))
	return amqptest.NewPeer(f.t, conn)
}

// peer is dial with a login and a session.
func (f *fixture) peer(key auth.Key) *amqptest.Peer {
	f.t.Helper()
	p := f.dial()
	f.equal(p.Login(key.Name, key.Primary), uint8(0))
	return p.Open()
}

func (f *fixture) accepted(state codec.Composite) {
	f.t.Helper()
	f.equal(state, codec.Composite(&codec.Accepted{}))
}

func (f *fixture) rejected(state codec.Composite, parts ...string) {
	f.t.Helper()
	rejected, ok := state.(*codec.Rejected)
	if !ok {
		f.t.Fatalf("got %T %+[1]v, want a rejection with %q", state, parts)
	}
	f.refused(rejected.Error, parts...)
}

func (f *fixture) refused(fault *codec.Error, parts ...string) {
	f.t.Helper()
	if fault == nil {
		f.t.Fatalf("got no error, want one with %q", parts)
	}
	f.fails(fault, parts...)
}

func data(body string) codec.Message {
	return codec.Message{Body: codec.Body{Data: [][]byte{[]byte(body)}}}
}

func value(v any) codec.Message { return codec.Message{Body: codec.Body{Value: v, HasValue: true}} }

// table makes a map of keys and values in turn. An int stands for AMQP's.
func table(pairs ...any) codec.Map {
	for i, item := range pairs {
		if n, ok := item.(int); ok {
			pairs[i] = int32(n)
		}
	}
	m := codec.Map{}
	for i := 0; i < len(pairs); i += 2 {
		m = append(m, codec.Entry{Key: pairs[i], Value: pairs[i+1]})
	}
	return m
}

// node is the two links to $cbs or to a $management.
type node struct {
	f                 *fixture
	requests, replies *amqptest.Link
	// transaction, if not nil, is the state of each request.
	transaction codec.Composite
}

func (f *fixture) node(p *amqptest.Peer, address string) node {
	return node{f: f, requests: p.Sender(address), replies: p.Receiver(address)}
}

// ask returns the reply's application properties, as text in their order, and its body.
func (n node) ask(properties codec.Map, body any) (status string, result codec.Map) {
	n.f.t.Helper()
	m := value(body)
	m.ApplicationProperties, m.Properties = properties, &codec.Properties{MessageID: uint64(7)}
	n.requests.Transfer(codec.Transfer{State: n.transaction}, codec.AppendMessage(nil, &m))
	reply, _ := n.replies.Take()
	n.f.equal(reply.Properties.CorrelationID, any(uint64(7)))
	result, _ = reply.Body.Value.(codec.Map)
	return fmt.Sprint(reply.ApplicationProperties), result
}

// call wants an operation of $management to succeed, and returns its result.
func (n node) call(operation string, arguments ...any) codec.Map {
	n.f.t.Helper()
	status, result := n.ask(table("operation", "com.microsoft:"+operation), table(arguments...))
	if !strings.HasPrefix(status, "[{statusCode 20") {
		n.f.t.Fatal(status)
	}
	return result
}

// failure returns the status of an operation of $management.
func (n node) failure(operation string, arguments ...any) error {
	n.f.t.Helper()
	status, _ := n.ask(table("operation", "com.microsoft:"+operation), table(arguments...))
	return errors.New(status)
}

// putToken returns the status that $cbs gives to a token.
func (n node) putToken(audience, token string) error {
	n.f.t.Helper()
	status, _ := n.ask(table("operation", "put-token", "name", audience), token)
	return errors.New(status)
}
