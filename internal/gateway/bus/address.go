package bus

import (
	"context"
	"strings"
	"time"

	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/receive"
	"github.com/relbus/relbus/internal/gateway/auth"
	"github.com/relbus/relbus/internal/gateway/codec"
	"github.com/relbus/relbus/mapping"
)

// node is what an address leads to.
type node uint8

const (
	entityNode node = iota
	managementNode
	cbsNode
)

// address is where a link or a token points.
type address struct {
	// path has no scheme, host or first slash.
	path string
	node node
	// entity is a queue's Ref for a topic too, since an address does not tell them apart. It is zero for the namespace.
	entity mapping.Ref
	// isDeadLetters says that it is the entity's dead-letter queue, and isTransfer that it is the one for forwarding.
	isDeadLetters, isTransfer bool
}

// parseAddress reads a path or a URL. The fixed words may be in any case.
func parseAddress(text string) (address, error) {
	a := splitAddress(text)
	if a.node == cbsNode {
		return a, nil
	}
	if err := a.entity.Check(); err != nil {
		return a, codec.Errorf(codec.NotAllowed, "%.300q is the address of no queue, topic or subscription: %v", text, err)
	}
	return a, nil
}

func splitAddress(text string) address {
	if _, afterScheme, isURL := strings.Cut(text, "://"); isURL {
		_, text, _ = strings.Cut(afterScheme, "/")
	}
	a := address{path: strings.Trim(text, "/")}
	entity := a.path
	if i := strings.LastIndexByte(entity, '/'); i > 0 && strings.EqualFold(entity[i+1:], "$management") {
		a.node, entity = managementNode, entity[:i]
	}
	if strings.EqualFold(entity, "$cbs") {
		a.node = cbsNode
	} else if entity != "" {
		p := names.ParsePath("/" + entity) // With the slash, it is not read as a URL a second time.
		a.entity, a.isDeadLetters, a.isTransfer = p.Ref, p.SubQueue != 0, p.SubQueue == names.TransferDeadLetters
	}
	return a
}

func (a address) target() auth.Target { return auth.Target{Path: a.path, Entity: a.entity} }

// hasSameMessages reports whether two addresses are of one queue, or of its $management.
func (a address) hasSameMessages(other address) bool {
	return a.entity == other.entity && a.isDeadLetters == other.isDeadLetters && a.isTransfer == other.isTransfer
}

// checkSendable fails for an address that takes no messages.
func (a address) checkSendable() error {
	if a.entity.Kind == mapping.KindSubscription || a.isDeadLetters {
		return codec.Errorf(codec.NotAllowed, "%q takes no messages directly: send to a queue or a topic", a.path)
	}
	return nil
}

// checkReceivable fails for an address that has no messages. The kind is that of the entity as it was found.
func (a address) checkReceivable(kind mapping.Kind) error {
	if kind == mapping.KindTopic {
		return codec.Errorf(codec.NotAllowed, "%q is a topic: receive from one of its subscriptions", a.entity.Name)
	}
	return nil
}

// source is where messages are taken from.
type source interface {
	Receive(ctx context.Context, n int, gather time.Duration) ([]receive.Received, error)
	Peek(ctx context.Context, n int, from *int64) ([]receive.Received, error)
	ReceiveDeferred(ctx context.Context, sequences []int64) ([]receive.Received, error)
}

// source returns the address's receiver, unless it is that of a transfer dead-letter queue, which is always empty.
func (a address) source(r *receive.Receiver) source {
	if a.isTransfer {
		return receive.TransferReceiver{Entity: r}
	}
	return r
}
