package bus

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/relbus/relbus/internal/gateway/codec"
	"github.com/relbus/relbus/internal/gateway/server"
)

// request is a message to $cbs or $management.
type request struct {
	codec.Message
	// transaction is nil unless the request is part of one.
	transaction *codec.TransactionalState
}

func (r *request) text(property string) string {
	text, _ := codec.Text(r.ApplicationProperties.Get(property))
	return text
}

// response is the answer to a request that has succeeded.
type response struct {
	status int32
	body   codec.Map
}

var noContent = response{status: http.StatusNoContent}

func respond(body ...codec.Entry) response {
	return response{http.StatusOK, append(codec.Map{}, body...)}
}

// requestNode takes requests on one link, and answers each on the link that it names.
type requestNode struct {
	*client
	address address
	// statusKeys names the status, its description and the condition, which $cbs and $management spell differently.
	statusKeys [3]string
	maxSize    int
	handle     func(context.Context, *request) (response, error)
}

// serveRequests serves the link on which the client sends.
func (n requestNode) serveRequests(link *server.Link) {
	in := link.AcceptIncoming(n.maxSize, nil)
	var working sync.WaitGroup
	defer working.Wait()
	for deliveries := in.Receive(); len(deliveries) > 0; deliveries = in.Receive() {
		for _, d := range deliveries {
			select {
			case n.requests <- struct{}{}:
				working.Go(func() {
					defer func() { <-n.requests }()
					in.Settle(n.answer(link, d), d)
				})
			case <-link.Context().Done():
				in.Settle(&codec.Released{}, d)
			}
		}
	}
}

// answer replies to a request, and returns the state of its delivery.
func (n requestNode) answer(link *server.Link, d server.Delivery) codec.Composite {
	m, err := codec.DecodeMessage(d.Payload)
	if err != nil {
		return rejection(err)
	}
	r, properties := &request{Message: m}, orZero(m.Properties)
	r.transaction, _ = d.State.(*codec.TransactionalState)
	replies := n.replyLinkFor(link, orZero(properties.ReplyTo))
	if replies == nil {
		return rejection(codec.Errorf(codec.NotAllowed, "there is no link for the reply: attach a receiver to %q first", n.address.path))
	}
	result, err := n.handle(link.Context(), r)
	status := codec.Map{{Key: n.statusKeys[0], Value: result.status}, {Key: n.statusKeys[1], Value: http.StatusText(int(result.status))}}
	if err != nil {
		fault := faultOf(err)
		link.ReportFailure(fault)
		n.complain(levelOf(fault), "request failed", "address", n.address.path, "operation", fmt.Sprintf("%.100s", r.text("operation")), "error", fault)
		status = codec.Map{{Key: n.statusKeys[0], Value: statusOf(fault)}, {Key: n.statusKeys[1], Value: fault.Description}, {Key: n.statusKeys[2], Value: fault.Condition}}
	}
	if id, ok := r.ApplicationProperties.Lookup(trackingID); ok {
		status = append(status, codec.Entry{Key: trackingID, Value: id})
	}
	body := codec.Body{HasValue: true}
	if result.body != nil && err == nil {
		body.Value = result.body
	}
	replies.send(link.Context(), codec.AppendMessage(nil, &codec.Message{
		Properties: &codec.Properties{CorrelationID: properties.MessageID, To: properties.ReplyTo}, ApplicationProperties: status, Body: body,
	}))
	if r.transaction != nil {
		return inTransaction(r.transaction, &codec.Accepted{}, nil)
	}
	return &codec.Accepted{}
}

const trackingID = "com.microsoft:tracking-id"

// replyLinkFor finds this node's link whose target is replyTo, or else its link on the request's session. Some SDKs give all their links one target.
func (n requestNode) replyLinkFor(link *server.Link, replyTo string) *replyLink {
	find := func(needsTarget, needsSession bool) *replyLink {
		return n.replyLinks.newest(func(l *replyLink) bool {
			return strings.EqualFold(l.path, n.address.path) && (!needsTarget || l.target == replyTo) && (!needsSession || l.link.SharesSession(link))
		})
	}
	return cmp.Or(find(true, true), find(true, false), find(false, true))
}

// replyLink is a link on which a client receives a node's replies.
type replyLink struct {
	link         *server.Outgoing
	path, target string
	replies      chan reply
}

type reply struct {
	payload []byte
	written chan struct{}
}

func serveReplies(c *client, link *server.Link, a address) {
	target, _ := link.Request.Target.(*codec.Target)
	l := &replyLink{link: link.Outgoing(), path: a.path, target: orZero(target).Address, replies: make(chan reply)}
	defer c.replyLinks.add(l)()
	l.link.Accept(nil, nil)
	presettled := link.Request.SenderSettleMode != codec.SendUnsettled
	var answering sync.WaitGroup
	defer answering.Wait()
	if !presettled {
		answering.Go(l.answerOutcomes)
	}
	var tag server.Tag
	for demand, ok := l.link.AwaitDemand(); ok; demand, ok = l.link.AwaitDemand() {
		if demand.Drain {
			l.link.Drained()
			continue
		}
		select {
		case r := <-l.replies:
			binary.BigEndian.PutUint64(tag[:], binary.BigEndian.Uint64(tag[:])+1)
			l.link.Send([]server.Message{{Tag: tag, Payload: r.payload}}, presettled)
			close(r.written)
			if l.link.Unsettled() > minForgetAt { // This client never settles a reply.
				l.link.Forget(func(server.Tag) bool { return true })
			}
		case <-demand.Context.Done():
		}
	}
}

func (l *replyLink) answerOutcomes() {
	for outcomes := l.link.Outcomes(); len(outcomes) > 0; outcomes = l.link.Outcomes() {
		l.link.Answer(&codec.Accepted{}, outcomes...)
	}
}

// send returns once the reply is written, either link has ended, or the client has given no credit for as long as an SDK waits.
func (l *replyLink) send(ctx context.Context, payload []byte) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	r := reply{payload, make(chan struct{})}
	select {
	case l.replies <- r:
		select {
		case <-r.written:
		case <-ctx.Done():
		}
	case <-l.link.Context().Done():
	case <-ctx.Done():
	}
}
