package servicebus

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/mapping"
)

// namesake is the sender or receiver of an entity whose very name reads as an address,
// such as "/orders". The service bus has no such names and RabbitMQ may, so if that entity exists it is the one meant.
type namesake[T any] struct {
	value  T
	name   string
	exists func(context.Context, string) (bool, error)
	answer atomic.Pointer[bool]
}

// or returns the namesake if it exists, and else byAddress. The broker is asked once. The receiver may be nil.
func (n *namesake[T]) or(ctx context.Context, byAddress T) (T, error) {
	if n == nil {
		return byAddress, nil
	}
	if n.answer.Load() == nil {
		exists, err := n.exists(ctx, n.name)
		if err != nil && !buserr.IsDenied(err) { // The user could not use it then.
			return byAddress, buserr.Coded(buserr.Explain(fmt.Sprintf("%q", n.name), err, false))
		}
		n.answer.CompareAndSwap(nil, new(exists))
	}
	if *n.answer.Load() {
		return n.value, nil
	}
	return byAddress, nil
}

// pathOf reads the names that a program gave as an address. If that leads to no valid names, they stand for themselves.
func pathOf(literal mapping.Ref) names.Path {
	if p := names.ParsePath(names.Address(literal)); p.Ref.Check() == nil && (p.Ref.Kind == literal.Kind || literal.Kind == mapping.KindQueue) {
		return p
	}
	return names.Path{Ref: literal}
}

// sessionEntity returns the entity that is meant by the names that a program gave for accepting or listing sessions.
func (c *Client) sessionEntity(ctx context.Context, literal mapping.Ref) (mapping.Ref, error) {
	p := pathOf(literal)
	if p.Ref == literal || p.SubQueue != 0 { // A sub-queue has no sessions, so only a namesake can be meant.
		return literal, nil
	}
	n := namesake[mapping.Ref]{value: literal, name: literal.Queue(), exists: c.bus.Transport.Objects.QueueExists}
	return n.or(ctx, p.Ref)
}

// checkEntityPath holds a client to the entity that its connection string names, if any.
func (c *Client) checkEntityPath(queueOrTopic string) error {
	path := c.bus.Transport.Endpoint.EntityPath
	if path != "" && path != queueOrTopic && names.ParsePath(path).Ref.Exchange() != names.ParsePath(queueOrTopic).Ref.Exchange() {
		return buserr.Errorf(CodeInvalidArgument, "the connection string is for %q, not %q: remove its EntityPath", path, queueOrTopic)
	}
	return nil
}
