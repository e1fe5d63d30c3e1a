package entities

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/delay"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

// applier declares and removes the objects of a plan. Its caller holds the topology lock.
type applier struct{ *parts }

// apply carries out a plan in an order that is safe to repeat after a crash,
// and in which no subscription gets a message that its rules exclude.
func (a applier) apply(ctx context.Context, definitions []mapping.Definition) error {
	p, err := planner(a).plan(ctx, definitions)
	if err != nil {
		return err
	}
	// What the broker may lack comes first, so that it fails with nothing changed.
	hashing := slices.DeleteFunc(slices.Clone(p.add.Exchanges), func(e routing.Exchange) bool { return e.Type != routing.ConsistentHash })
	if err := a.addExchanges(ctx, hashing, nil); err != nil {
		return err
	}
	if len(p.records) > 0 {
		if err := a.Catalog.Declare(ctx); err != nil {
			return errors.Join(err, a.removeStrays(ctx, routing.Layout{Exchanges: hashing}))
		}
	}
	if err := a.addExchanges(ctx, p.add.Exchanges, definitions); err != nil {
		return err
	}
	if err := syncx.Parallel(ctx, p.idleLeases, a.tr.Objects.DeclareQueue); err != nil {
		return err
	}
	if err := a.Catalog.Write(ctx, p.records...); err != nil {
		return err
	}
	if err := a.Creator.Ensure(ctx, p.halfMade...); err != nil {
		return err
	}
	if err := a.Creator.Create(ctx, p.add.Queues...); err != nil {
		return err
	}
	if p.awaitReceivers && !a.tr.IsOffline() {
		if err := a.tr.Tasks.Sleep(ctx, catalog.ReceiverMaxAge); err != nil {
			return err
		}
	}
	if err := a.addBindings(ctx, p.add.Bindings, definitions); err != nil {
		return err
	}
	if err := syncx.Parallel(ctx, p.exits, a.bindIfPossible); err != nil {
		return err
	}
	if err := a.removeStrays(ctx, p.remove); err != nil {
		return err
	}
	if err := syncx.Parallel(ctx, p.backlogs, a.Senders.Relays.ForwardWaiting); err != nil {
		return err
	}
	forwarders := slices.DeleteFunc(slices.Clone(definitions), func(d mapping.Definition) bool { return d.Settings.ForwardDeadLettersTo == "" })
	return syncx.Parallel(ctx, forwarders, func(ctx context.Context, d mapping.Definition) error {
		return a.Senders.Relays.ForwardDeadLetters(ctx, d.Ref)
	})
}

// bindIfPossible passes over a helper that does not exist, or is not the user's to touch.
func (a applier) bindIfPossible(ctx context.Context, binding routing.Binding) error {
	return buserr.Ignore(buserr.Ignore(a.tr.Objects.Bind(ctx, binding), broker.CodeNotFound), broker.CodeAccessRefused)
}

// addBindings gives an exchange its way out before its way in, or it would drop messages in between.
func (a applier) addBindings(ctx context.Context, bindings []routing.Binding, definitions []mapping.Definition) error {
	var outward, inward []routing.Binding
	entrances := map[string]bool{}
	for _, d := range definitions {
		for _, name := range append(sharedExchanges(d.Exchange()), d.Exchange()) {
			entrances[name] = true
		}
	}
	for _, binding := range bindings {
		if entrances[binding.Source] {
			inward = append(inward, binding)
		} else {
			outward = append(outward, binding)
		}
	}
	if err := syncx.Parallel(ctx, outward, a.tr.Objects.Bind); err != nil {
		return err
	}
	if err := syncx.Parallel(ctx, inward, a.tr.Objects.Bind); err != nil || len(bindings) == 0 {
		return err
	}
	a.tr.Publisher.AwaitBinding(ctx, bindings[0])
	return nil
}

// addExchanges starts with what the broker may lack, so that it fails with
// nothing changed, and ends with the queues' own exchanges: without its -DLE,
// one of those would pass for a topic and drop what it is sent.
func (a applier) addExchanges(ctx context.Context, exchanges []routing.Exchange, definitions []mapping.Definition) error {
	isQueue := map[string]bool{}
	for _, d := range definitions {
		if d.Kind == mapping.KindQueue {
			isQueue[d.Name] = true
		}
	}
	var first, last []routing.Exchange
	for _, exchange := range exchanges {
		switch {
		case exchange.Type == routing.ConsistentHash:
			if err := a.addHashExchange(ctx, exchange); err != nil {
				return err
			}
		case isQueue[exchange.Name]:
			last = append(last, exchange)
		default:
			first = append(first, exchange)
		}
	}
	if err := syncx.Parallel(ctx, first, a.tr.Objects.DeclareExchange); err != nil {
		return err
	}
	return syncx.Parallel(ctx, last, a.tr.Objects.DeclareExchange)
}

// addHashExchange uses a connection of its own, since an unknown exchange type can cost the connection.
func (a applier) addHashExchange(ctx context.Context, exchange routing.Exchange) error {
	conn, err := a.tr.Conns.DialSeparately(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	err = conn.DeclareExchange(ctx, exchange)
	if broker.Is(err, broker.CodeUnsupported) || broker.Is(err, broker.CodePrecondition) {
		return buserr.Invalid(fmt.Errorf("partitions need a plugin that comes with RabbitMQ: "+
			"run `rabbitmq-plugins enable rabbitmq_consistent_hash_exchange` on each node: %w", err))
	}
	return err
}

func (a applier) removeStrays(ctx context.Context, strays routing.Layout) error {
	if err := syncx.Parallel(ctx, strays.Bindings, a.tr.Objects.Unbind); err != nil {
		return err
	}
	for _, exchange := range strays.Exchanges {
		var err error
		if h, _ := naming.ParseHelper(exchange.Name); h.Role == naming.RoleForward || h.Role == naming.RoleSubject {
			err = a.tr.Objects.DeleteExchange(ctx, exchange.Name)
		} else {
			_, err = a.tr.Objects.DeleteIfUnused(ctx, exchange.Name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// preparedRetryLevel covers the retry delays up to 70 minutes.
const preparedRetryLevel = 21

// declareHelpers declares what sending and receiving would at first use.
func (a applier) declareHelpers(ctx context.Context, definitions []mapping.Definition) error {
	// Without streams all else works, and cancelling says why it does not.
	if err := a.Cancelled.Declare(ctx); err != nil && !errors.Is(err, broker.ErrNoStreams) {
		return err
	}
	for _, d := range definitions {
		err := a.Delays.Schedules(d.Exchange()).Declare(ctx, delay.TopLevel)
		if err == nil && d.Settings.DuplicateWindow > 0 {
			err = a.Senders.DeclareDuplicateDetection(ctx, d)
		}
		if queue := d.Queue(); err == nil && queue != "" {
			deferred := a.Store.Queue(names.DeferredQueue(queue))
			a.Store.Forget(deferred.Name)
			err = cmp.Or(a.Delays.Retries(queue).Declare(ctx, preparedRetryLevel), a.Store.Ensure(ctx, deferred))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// declareMissing declares the objects that the definitions lack, and does nothing else.
func (a applier) declareMissing(ctx context.Context, definitions []mapping.Definition) error {
	live, err := a.tr.Inspector.Layout(ctx)
	if err != nil {
		return err
	}
	definitions = planner(a).withQueueType(definitions)
	var p plan
	for _, change := range mapping.Drift(live, definitions) {
		p.include(mapping.Change{Add: change.Add}, mapping.Definition{}, mapping.Definition{})
	}
	add, _ := mapping.Diff(routing.Layout{}, p.add)
	if err := a.addExchanges(ctx, add.Exchanges, definitions); err != nil {
		return err
	}
	if err := a.Creator.Ensure(ctx, add.Queues...); err != nil {
		return err
	}
	keepDeadLetterKeys(add.Bindings, live)
	if err := a.addBindings(ctx, add.Bindings, definitions); err != nil {
		return err
	}
	return syncx.Parallel(ctx, lostExits(&survey{layout: live, complete: true}, add), a.bindIfPossible)
}

// keepDeadLetterKeys binds a foreign queue's -DLE, which may be direct, by the key that its dead letters get.
func keepDeadLetterKeys(bindings []routing.Binding, live routing.Layout) {
	keys := map[string]string{}
	for _, queue := range live.Queues {
		if key, ok := queue.Arguments["x-dead-letter-routing-key"].(string); ok {
			keys[naming.DeadLetterExchange(queue.Name)] = key
		}
	}
	for i, binding := range bindings {
		bindings[i].Key = cmp.Or(binding.Key, keys[binding.Source])
	}
}
