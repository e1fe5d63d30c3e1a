package core

import (
	"context"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

func helper(role naming.Role, detail, owner string) string {
	return naming.Helper{Role: role, Detail: detail, Owner: owner}.String()
}

// declareQueue makes sure that a queue exists. One with other arguments will
// do, and so will one that exists although the user may not declare it.
func (b *Bus) declareQueue(ctx context.Context, queue routing.Queue) error {
	err := b.control.do(ctx, func(conn broker.Conn) error {
		_, err := conn.DeclareQueue(ctx, queue)
		return err
	})
	if isDenied(err) || broker.Is(err, broker.CodePrecondition) {
		if exists, _ := b.queueExists(ctx, queue.Name); exists {
			return nil
		}
	}
	return err
}

func (b *Bus) declareExchange(ctx context.Context, exchange routing.Exchange) error {
	return b.control.do(ctx, func(conn broker.Conn) error { return conn.DeclareExchange(ctx, exchange) })
}

func (b *Bus) bind(ctx context.Context, binding routing.Binding) error {
	return b.control.do(ctx, func(conn broker.Conn) error { return conn.Bind(ctx, binding) })
}

func (b *Bus) declareWitness(ctx context.Context, binding routing.Binding) error {
	return b.control.do(ctx, func(conn broker.Conn) error { return conn.DeclareWitness(ctx, binding) })
}

// showPublisher repeats one of some new bindings on the connection that
// publishes. Behind a load balancer that may lead to another node, which hears of
// changes a little later, but has them all once it has taken part in one itself.
func (b *Bus) showPublisher(ctx context.Context, binding routing.Binding) {
	if b.offline() || b.publishing.blocked() != "" {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, asideTimeout)
	defer cancel()
	conn, err := b.publishing.get(ctx)
	for err == nil && isMissing(conn.Bind(ctx, binding)) {
		err = b.pause(ctx, minPoll)
	}
}

func (b *Bus) unbind(ctx context.Context, binding routing.Binding) error {
	return b.control.do(ctx, func(conn broker.Conn) error { return conn.Unbind(ctx, binding) })
}

func (b *Bus) deleteQueue(ctx context.Context, name string) error {
	return b.control.do(ctx, func(conn broker.Conn) error { return conn.DeleteQueue(ctx, name) })
}

func (b *Bus) deleteExchange(ctx context.Context, name string) error {
	return b.control.do(ctx, func(conn broker.Conn) error { return conn.DeleteExchange(ctx, name, false) })
}

// deleteIfUnused deletes an exchange that nothing is bound to, and reports whether it is gone.
func (b *Bus) deleteIfUnused(ctx context.Context, name string) (bool, error) {
	err := b.control.do(ctx, func(conn broker.Conn) error { return conn.DeleteExchange(ctx, name, true) })
	if broker.Is(err, broker.CodePrecondition) {
		return false, nil
	}
	return err == nil, err
}

func (b *Bus) stat(ctx context.Context, queue string) (stats broker.QueueStats, err error) {
	err = b.control.do(ctx, func(conn broker.Conn) error {
		stats, err = conn.StatQueue(ctx, queue)
		return err
	})
	return stats, err
}

// ready counts the messages that wait in a queue, which may be absent.
func (b *Bus) ready(ctx context.Context, queue string) (int, error) {
	stats, err := b.stat(ctx, queue)
	if isMissing(err) {
		return 0, nil
	}
	return stats.Ready, err
}

func (b *Bus) queueExists(ctx context.Context, name string) (bool, error) {
	_, err := b.stat(ctx, name)
	return existence(err)
}

func (b *Bus) exchangeExists(ctx context.Context, name string) (bool, error) {
	if len(name) > 255 {
		return false, nil
	}
	return existence(b.control.do(ctx, func(conn broker.Conn) error { return conn.StatExchange(ctx, name) }))
}

func existence(err error) (bool, error) {
	if isMissing(err) {
		return false, nil
	}
	return err == nil, err
}
