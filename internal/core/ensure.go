package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

// Ensure creates the entities that are missing, and gives all of them the
// settings and rules that they have in topology. It removes no queue. With
// helpers it also declares what sending and receiving would at first use.
func (b *Bus) Ensure(ctx context.Context, topology mapping.Topology, helpers bool) error {
	definitions, err := topology.Definitions()
	if err != nil {
		return invalid(err)
	}
	return b.change(ctx, "ensuring the topology", func(ctx context.Context) error {
		if err := b.apply(ctx, definitions); err != nil || !helpers {
			return err
		}
		return b.declareHelpers(ctx, definitions)
	})
}

// Create is Ensure for one entity that must not exist yet, in a topic that must.
func (b *Bus) Create(ctx context.Context, d mapping.Definition) error {
	d = d.Definition()
	if err := d.Check(); err != nil {
		return invalid(err)
	}
	if err := b.prepareToRead(ctx); err != nil {
		return b.explain(d.Ref, err)
	}
	b.sweep(ctx) // An idle entity frees its name.
	hasBegun := false
	return b.change(ctx, d.Ref, func(ctx context.Context) error {
		// After a lost connection, what exists is our own half-done work, unless it has another's record.
		if stored := b.catalog.stored(d.Ref); !hasBegun || stored != nil && !sameStored(stored.Definition, d) {
			if _, err := b.describe(ctx, d.Ref); !isMissing(err) {
				return cmp.Or(err, ErrExists)
			}
		}
		if d.Kind == mapping.KindSubscription {
			if _, err := b.describe(ctx, mapping.TopicRef(d.Topic)); err != nil {
				return err
			}
		}
		hasBegun = true
		return b.apply(ctx, []mapping.Definition{d})
	})
}

// Update changes an entity by edit, with no other change in between, and returns
// the result. Edit may change the slice of rules, but not what they refer to. After a lost connection it may be called again.
func (b *Bus) Update(ctx context.Context, ref mapping.Ref, edit func(*mapping.Definition) error) (mapping.Definition, error) {
	if err := ref.Check(); err != nil {
		return mapping.Definition{}, invalid(err)
	}
	var d mapping.Definition
	hasBegun := false
	err := b.change(ctx, ref, func(ctx context.Context) error {
		current, err := b.describe(ctx, ref)
		if err != nil {
			return err
		}
		if ref.Kind == mapping.KindSubscription && current.Rules == nil {
			return fmt.Errorf("its rules are in its bindings alone: %w", broker.ErrNoManagement)
		}
		// If the edit was stored before the connection was lost, only the rest is still to do.
		if !hasBegun || !sameStored(current.Definition, d) {
			d = current.Definition
			d.Rules = slices.Clone(d.Rules)
			if err := edit(&d); err != nil {
				return err
			}
			d = d.Definition()
			if err := d.Check(); err != nil {
				return invalid(err)
			}
		}
		hasBegun = true
		return b.apply(ctx, []mapping.Definition{d})
	})
	return d, err
}

// change runs do while no other client changes entities, on an up-to-date catalog.
// If the lock is lost, do stops, and begins afresh once it has the lock again.
func (b *Bus) change(ctx context.Context, subject any, do func(context.Context) error) error {
	if err := b.Check(ctx); err != nil {
		return err
	}
	var lockErr error
	err := b.retry(ctx, func() error {
		var l *lock
		if l, lockErr = b.lock(ctx, topologyLock()); lockErr != nil {
			return nil // It has been tried again already.
		}
		defer l.release(ctx)
		defer b.local.generation.Add(1)
		return l.whileHeld(ctx, func(ctx context.Context) error {
			if err := b.catalog.sync(ctx); err != nil {
				return err
			}
			if err := b.catalog.checkReadable(); err != nil {
				return err
			}
			return do(ctx)
		})
	})
	return b.explain(subject, cmp.Or(lockErr, err))
}

// apply carries out a plan in an order that is safe to repeat after a crash,
// and in which no subscription gets a message that its rules exclude.
func (b *Bus) apply(ctx context.Context, definitions []mapping.Definition) error {
	p, err := b.plan(ctx, definitions)
	if err != nil {
		return err
	}
	// What the broker may lack comes first, so that it fails with nothing changed.
	hashing := slices.DeleteFunc(slices.Clone(p.add.Exchanges), func(e routing.Exchange) bool { return e.Type != routing.ConsistentHash })
	if err := b.addExchanges(ctx, hashing, nil); err != nil {
		return err
	}
	if len(p.records) > 0 {
		if err := b.catalog.journal.stream.declare(ctx); err != nil {
			return errors.Join(err, b.removeStrays(ctx, routing.Layout{Exchanges: hashing}))
		}
	}
	if err := b.addExchanges(ctx, p.add.Exchanges, definitions); err != nil {
		return err
	}
	if err := inParallel(ctx, p.leases, b.declareQueue); err != nil {
		return err
	}
	if err := b.catalog.write(ctx, p.records); err != nil {
		return err
	}
	if err := b.newQueues.ensure(ctx, p.halfMade...); err != nil {
		return err
	}
	if err := b.newQueues.create(ctx, p.add.Queues...); err != nil {
		return err
	}
	if p.awaitReceivers && !b.offline() {
		if err := b.pause(ctx, receiverLease); err != nil {
			return err
		}
	}
	if err := b.addBindings(ctx, p.add.Bindings, definitions); err != nil {
		return err
	}
	if err := inParallel(ctx, p.exits, b.bindIfPossible); err != nil {
		return err
	}
	if err := b.removeStrays(ctx, p.remove); err != nil {
		return err
	}
	return inParallel(ctx, p.backlogs, b.forwardWaiting)
}

// bindIfPossible passes over a helper that does not exist, or is not the user's to touch.
func (b *Bus) bindIfPossible(ctx context.Context, binding routing.Binding) error {
	return withoutCode(withoutCode(b.bind(ctx, binding), broker.CodeNotFound), broker.CodeAccessRefused)
}

// addBindings gives an exchange its way out before its way in, or it would drop messages in between.
func (b *Bus) addBindings(ctx context.Context, bindings []routing.Binding, definitions []mapping.Definition) error {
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
	if err := inParallel(ctx, outward, b.bind); err != nil {
		return err
	}
	if err := inParallel(ctx, inward, b.bind); err != nil || len(bindings) == 0 {
		return err
	}
	b.showPublisher(ctx, bindings[0])
	return nil
}

// sharedExchanges lists the exchanges behind a topic, which last while a subscription uses them.
func sharedExchanges(topic string) []string {
	return []string{naming.FilterExchange(topic), helper(naming.RolePatterns, "", topic), helper(naming.RoleHeaders, "", topic)}
}

// addExchanges starts with what the broker may lack, so that it fails with
// nothing changed, and ends with the queues' own exchanges: without its -DLE,
// one of those would pass for a topic and drop what it is sent.
func (b *Bus) addExchanges(ctx context.Context, exchanges []routing.Exchange, definitions []mapping.Definition) error {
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
			if err := b.addHashExchange(ctx, exchange); err != nil {
				return err
			}
		case isQueue[exchange.Name]:
			last = append(last, exchange)
		default:
			first = append(first, exchange)
		}
	}
	if err := inParallel(ctx, first, b.declareExchange); err != nil {
		return err
	}
	return inParallel(ctx, last, b.declareExchange)
}

// addHashExchange uses a connection of its own, since an unknown exchange type can cost the connection.
func (b *Bus) addHashExchange(ctx context.Context, exchange routing.Exchange) error {
	conn, err := b.dialer.Dial(ctx, b.control.name)
	if err != nil {
		return err
	}
	defer conn.Close()
	err = conn.DeclareExchange(ctx, exchange)
	if broker.Is(err, broker.CodeUnsupported) || broker.Is(err, broker.CodePrecondition) {
		return invalid(fmt.Errorf("partitions need a plugin that comes with RabbitMQ: "+
			"run `rabbitmq-plugins enable rabbitmq_consistent_hash_exchange` on each node: %w", err))
	}
	return err
}

func (b *Bus) removeStrays(ctx context.Context, strays routing.Layout) error {
	if err := inParallel(ctx, strays.Bindings, b.unbind); err != nil {
		return err
	}
	for _, exchange := range strays.Exchanges {
		var err error
		if h, _ := naming.ParseHelper(exchange.Name); h.Role == naming.RoleForward || h.Role == naming.RoleSubject {
			err = b.deleteExchange(ctx, exchange.Name)
		} else {
			_, err = b.deleteIfUnused(ctx, exchange.Name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (b *Bus) declareHelpers(ctx context.Context, definitions []mapping.Definition) error {
	// Without streams all else works, and cancelling says why it does not.
	if err := b.cancelled.journal.stream.declare(ctx); err != nil && !errors.Is(err, broker.ErrNoStreams) {
		return err
	}
	for _, d := range definitions {
		_, err := b.ladderTo(naming.RoleSchedule, d.Exchange()).builder.verify(ctx, topRung)
		if err == nil && d.Settings.DuplicateWindow > 0 {
			err = cmp.Or(b.seenBy(d.Name, d.Settings.DuplicateWindow).journal.stream.declare(ctx), b.declareWitness(ctx, seenWitness(d.Ref)))
		}
		if queue := d.Queue(); err == nil && queue != "" {
			_, err = b.ladderTo(naming.RoleRetry, queue).builder.verify(ctx, preparedRetryRung)
			b.storage.forget(deferredQueue(queue))
			err = cmp.Or(err, b.storage.ensure(ctx, b.keepingQueue(deferredQueue(queue))))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
