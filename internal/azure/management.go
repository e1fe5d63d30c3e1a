package azure

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/relbus/relbus/internal/format/integer"
	"github.com/relbus/relbus/internal/gateway/auth"
)

// tokenLife is that of the signature which a management link is opened with, and so of the link.
const tokenLife = 24 * time.Hour

// managementLink peeks where the Go SDK cannot. That opens a receiver for every peek, which the service refuses on a
// topic and on an entity with sessions, although it shows their scheduled messages in no other way.
type managementLink struct {
	conn *amqp.Conn
	node *requestNode
}

// dialManagement connects to the $management of the entity at path. The caller must close the link.
func dialManagement(ctx context.Context, a address, o Options, path string) (_ *managementLink, err error) {
	scheme := "amqps://"
	if a.isPlaintext {
		scheme = "amqp://"
	}
	conn, err := amqp.Dial(ctx, scheme+a.host, &amqp.ConnOptions{SASLType: amqp.SASLTypeAnonymous(), TLSConfig: o.TLS.Clone()})
	if err != nil {
		return nil, err
	}
	l := &managementLink{conn: conn}
	defer func() {
		if err != nil {
			_ = conn.Close()
		}
	}()
	cbs, err := openNode(ctx, conn, "$cbs")
	if err != nil {
		return nil, err
	}
	path += "/$management"
	audience := "amqps://" + a.host + "/" + path
	token := cmp.Or(a.signature, auth.Sign(a.keyName, a.key, audience, time.Now().Add(tokenLife)))
	if _, err := cbs.call(ctx, map[string]any{"operation": "put-token", "type": "servicebus.windows.net:sastoken", "name": audience}, token); err != nil {
		return nil, err
	}
	l.node, err = openNode(ctx, conn, path)
	return l, err
}

func (l *managementLink) peek(ctx context.Context, n int, from int64) (messages []message, _ error) {
	reply, err := l.node.call(ctx, map[string]any{"operation": "com.microsoft:peek-message"},
		map[string]any{"from-sequence-number": from, "message-count": int32(n)}) //nolint:gosec // A page is small.
	if err != nil {
		return nil, err
	}
	body, _ := reply.(map[string]any)
	entries, _ := body["messages"].([]any)
	for _, entry := range entries {
		fields, _ := entry.(map[string]any)
		payload, _ := fields["message"].([]byte)
		m := new(amqp.Message)
		if err := m.UnmarshalBinary(payload); err != nil {
			return nil, err
		}
		messages = append(messages, message{Message: m})
	}
	return messages, nil
}

func (l *managementLink) close(context.Context) error { return l.conn.Close() }

// requestNode makes one request at a time.
type requestNode struct {
	requests *amqp.Sender
	replies  *amqp.Receiver
	replyTo  string
}

func openNode(ctx context.Context, conn *amqp.Conn, path string) (*requestNode, error) {
	session, err := conn.NewSession(ctx, nil)
	if err != nil {
		return nil, err
	}
	n := &requestNode{replyTo: rand.Text()}
	if n.requests, err = session.NewSender(ctx, path, nil); err != nil {
		return nil, err
	}
	n.replies, err = session.NewReceiver(ctx, path, &amqp.ReceiverOptions{TargetAddress: n.replyTo})
	return n, err
}

// call returns the value in the reply's body, or nil if there is none.
func (n *requestNode) call(ctx context.Context, properties map[string]any, value any) (any, error) {
	request := &amqp.Message{Properties: &amqp.MessageProperties{MessageID: rand.Text(), ReplyTo: &n.replyTo}, ApplicationProperties: properties, Value: value}
	if err := n.requests.Send(ctx, request, nil); err != nil {
		return nil, err
	}
	reply, err := n.replies.Receive(ctx, nil)
	if err != nil {
		return nil, err
	}
	said := reply.ApplicationProperties // $cbs and $management spell its keys differently.
	if status, _ := integer.Of(cmp.Or(said["statusCode"], said["status-code"])); status < http.StatusOK || status >= http.StatusMultipleChoices {
		return nil, fmt.Errorf("%v failed with %d: %v", properties["operation"], status, cmp.Or(said["statusDescription"], said["status-description"]))
	}
	return reply.Value, n.replies.AcceptMessage(ctx, reply)
}
