// Package entities creates, changes, describes and deletes queues, topics and subscriptions.
//
// Each change runs under the topology lock in the broker, on up-to-date settings, in an order that
// is safe to repeat after a crash. If the lock is lost, the change stops and begins again.
// The lock of a queue or of its creation is taken after that one. The package has no state.
package entities

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/browse"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/cancelled"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/count"
	"github.com/relbus/relbus/internal/core/delay"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/policies"
	"github.com/relbus/relbus/internal/core/send"
	"github.com/relbus/relbus/internal/core/storage"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/routing"
)

const listingSubject = "listing entities"

// Deps are the parts that managing entities stands on.
type Deps struct {
	Transport *transport.Transport
	Policies  *policies.Reader
	Creator   *storage.Creator
	Store     *storage.Store
	Cancelled *cancelled.List
	Catalog   *catalog.Catalog
	Finder    catalog.Finder
	Usage     *catalog.Usage
	Queues    *browse.Queues
	Delays    *delay.Chains
	Senders   *send.Service
	Counter   *count.Counter
}

// parts is what the steps of a change share.
type parts struct {
	Deps
	tr *transport.Transport
}

// Service manages the entities of a virtual host.
type Service struct{ *parts }

// NewService returns a Service.
func NewService(deps Deps) *Service { return &Service{&parts{deps, deps.Transport}} }

// Describe returns one entity, or CodeNotFound. A subscription's Rules are nil
// if it has no stored settings and there is no management API to show its bindings.
func (s *Service) Describe(ctx context.Context, ref mapping.Ref) (catalog.Entity, error) {
	if err := ref.Check(); err != nil {
		return catalog.Entity{}, buserr.Invalid(err)
	}
	if err := s.Catalog.SyncReadable(ctx); err != nil {
		return catalog.Entity{}, s.tr.Explain(ref, err)
	}
	e, err := s.Finder.Find(ctx, ref)
	return e, s.tr.Explain(ref, err)
}

// List returns every entity in the order of [mapping.Ref.Compare], whoever
// created it, and the layout that they were found in. It needs the management API.
func (s *Service) List(ctx context.Context) ([]catalog.Entity, routing.Layout, error) {
	if err := s.Catalog.SyncReadable(ctx); err != nil {
		return nil, routing.Layout{}, s.tr.Explain(listingSubject, err)
	}
	layout, err := s.tr.Inspector.Layout(ctx)
	if err != nil {
		return nil, routing.Layout{}, s.tr.Explain(listingSubject, err)
	}
	return s.Finder.EntitiesIn(layout), layout, nil
}

// Snapshot is List with the statistics of the queues, and with the subscriptions that have lost their queue.
func (s *Service) Snapshot(ctx context.Context) ([]catalog.Entity, broker.Snapshot, error) {
	if err := s.Catalog.SyncReadable(ctx); err != nil {
		return nil, broker.Snapshot{}, s.tr.Explain(listingSubject, err)
	}
	snapshot, err := s.tr.Inspector.Snapshot(ctx)
	if err != nil {
		return nil, broker.Snapshot{}, s.tr.Explain(listingSubject, err)
	}
	entities := append(s.Finder.EntitiesIn(snapshot.Layout), catalog.NewRemains(s.tr, s.Catalog).In(snapshot.Layout)...)
	slices.SortFunc(entities, func(a, b catalog.Entity) int { return a.Compare(b.Ref) })
	return entities, snapshot, nil
}

// Recorded lists the entities with stored settings, as of the last call that
// read them, even if their objects are gone.
func (s *Service) Recorded() []catalog.Entity {
	var entities []catalog.Entity
	for _, e := range s.Catalog.All() {
		entities = append(entities, e.Entity)
	}
	return entities
}

// Ensure creates the entities that are missing, and gives all of them the
// settings and rules that they have in topology. It removes no queue. With
// helpers it also declares what sending and receiving would at first use.
func (s *Service) Ensure(ctx context.Context, topology mapping.Topology, helpers bool) error {
	return s.ensure(ctx, topology, helpers, false)
}

// EnsureKeepingStatus is Ensure, except that an entity which has no status in topology keeps the one that it has.
func (s *Service) EnsureKeepingStatus(ctx context.Context, topology mapping.Topology, helpers bool) error {
	return s.ensure(ctx, topology, helpers, true)
}

func (s *Service) ensure(ctx context.Context, topology mapping.Topology, helpers, keepsStatus bool) error {
	given, err := topology.Definitions()
	if err != nil {
		return buserr.Invalid(err)
	}
	return s.change(ctx, "ensuring the topology", func(ctx context.Context) error {
		definitions := slices.Clone(given)
		for i, d := range definitions {
			if stored := s.Catalog.Stored(d.Ref); !keepsStatus || d.Settings.Status != mapping.Active || stored == nil || stored.Settings.Status == mapping.Active {
				continue
			}
			// The record may be that of an entity which another tool has deleted.
			current, err := s.Finder.Find(ctx, d.Ref)
			if err != nil && !buserr.IsMissing(err) {
				return err
			}
			definitions[i].Settings.Status = current.Settings.Status
		}
		if err := (applier{s.parts}).apply(ctx, definitions); err != nil || !helpers {
			return err
		}
		return applier{s.parts}.declareHelpers(ctx, definitions)
	})
}

// EnsureMissing is Ensure, except that the entities which exist keep their settings and rules.
func (s *Service) EnsureMissing(ctx context.Context, topology mapping.Topology, helpers bool) error {
	definitions, err := topology.Definitions()
	if err != nil {
		return buserr.Invalid(err)
	}
	missing := missingOnly{s.parts, map[mapping.Ref]bool{}}
	return s.change(ctx, "ensuring the topology", func(ctx context.Context) error {
		toApply, all, err := missing.narrow(ctx, definitions)
		if err == nil && len(toApply) > 0 {
			err = applier{s.parts}.apply(ctx, toApply)
		}
		if err != nil || !helpers {
			return err
		}
		return applier{s.parts}.declareHelpers(ctx, all)
	})
}

// Create is Ensure for one entity that must not exist yet, in a topic that must.
func (s *Service) Create(ctx context.Context, d mapping.Definition) error {
	d = d.Definition()
	if err := d.Check(); err != nil {
		return buserr.Invalid(err)
	}
	if err := s.Catalog.SyncReadable(ctx); err != nil {
		return s.tr.Explain(d.Ref, err)
	}
	s.Usage.Sweep(ctx) // An idle entity frees its name.
	hasBegun := false
	return s.change(ctx, d.Ref, func(ctx context.Context) error {
		// After a lost connection, what exists is our own half-done work, unless it has another's record.
		if stored := s.Catalog.Stored(d.Ref); !hasBegun || stored != nil && !sameStored(stored.Definition, d) {
			if _, err := s.Finder.Find(ctx, d.Ref); !buserr.IsMissing(err) {
				return cmp.Or(err, buserr.ErrExists)
			}
		}
		if d.Kind == mapping.KindSubscription {
			if _, err := s.Finder.Find(ctx, mapping.TopicRef(d.Topic)); err != nil {
				return err
			}
		}
		hasBegun = true
		return applier{s.parts}.apply(ctx, []mapping.Definition{d})
	})
}

// Update changes an entity by edit, with no other change in between, and returns
// the result. Edit may change the slice of rules, but not what they refer to. After a lost connection it may be called again.
func (s *Service) Update(ctx context.Context, ref mapping.Ref, edit func(*mapping.Definition) error) (mapping.Definition, error) {
	if err := ref.Check(); err != nil {
		return mapping.Definition{}, buserr.Invalid(err)
	}
	var d mapping.Definition
	hasBegun := false
	err := s.change(ctx, ref, func(ctx context.Context) error {
		current, err := s.Finder.Find(ctx, ref)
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
				return buserr.Invalid(err)
			}
		}
		hasBegun = true
		return applier{s.parts}.apply(ctx, []mapping.Definition{d})
	})
	return d, err
}

// DeclareMissing declares the objects that the definitions lack. Unlike Ensure, it
// removes nothing and stores nothing. It needs the management API.
func (s *Service) DeclareMissing(ctx context.Context, definitions []mapping.Definition) error {
	return s.change(ctx, "restoring objects", func(ctx context.Context) error { return applier{s.parts}.declareMissing(ctx, definitions) })
}

// Delete removes an entity with its messages and helpers, and a topic with its
// subscriptions. It also clears away an entity of which only parts are left.
func (s *Service) Delete(ctx context.Context, ref mapping.Ref) error {
	if err := ref.Check(); err != nil {
		return buserr.Invalid(err)
	}
	isRepeat := false
	return s.change(ctx, ref, func(ctx context.Context) error {
		err := deleter{s.parts}.delete(ctx, ref)
		if isRepeat && buserr.IsMissing(err) {
			return nil // The attempt that lost its connection had got to the end.
		}
		isRepeat = true
		return err
	})
}

// DeleteEachUnless is Delete after a last and thorough look, which keep may answer
// by sparing an entity. It notes in each deletion what became of it, also if it fails.
func (s *Service) DeleteEachUnless(ctx context.Context, all []*Deletion, keep func(count.Holdings) bool) error {
	var subject any = "deleting entities"
	if len(all) == 1 {
		subject = all[0].Ref
	}
	return s.change(ctx, subject, func(ctx context.Context) error { return carefulDeleter{s, keep}.delete(ctx, all) })
}

// DeleteUnless is [Service.DeleteEachUnless] for one entity.
func (s *Service) DeleteUnless(ctx context.Context, e catalog.Entity, keep func(count.Holdings) bool) (holds count.Holdings, kept bool, err error) {
	d := &Deletion{Entity: e}
	err = s.DeleteEachUnless(ctx, []*Deletion{d}, keep)
	return d.Holds, d.Kept, cmp.Or(err, d.Refusal)
}

// Reap deletes an entity whose idle lease is gone, unless it is in use after all.
func (s *Service) Reap(ctx context.Context, ref mapping.Ref) error {
	return s.change(ctx, ref, func(ctx context.Context) error { return reaper{s.parts}.reap(ctx, ref) })
}

// goingWith lists e, as it is now, and then the subscriptions that would be deleted with it.
func (s *Service) goingWith(ctx context.Context, e catalog.Entity) ([]catalog.Entity, error) {
	if stored := s.Catalog.Stored(e.Ref); stored != nil {
		e = stored.Entity
	}
	entities := []catalog.Entity{e}
	if e.Kind != mapping.KindTopic {
		return entities, nil
	}
	subscriptions, err := s.Finder.SubscriptionsOf(ctx, e.Name)
	if err != nil && !errors.Is(err, broker.ErrNoManagement) { // Without a listing, only recorded ones are deleted.
		return nil, err
	}
	return append(entities, subscriptions...), nil
}

// change runs do while no other client changes entities, on an up-to-date catalog.
// If the lock is lost, do stops, and begins afresh once it has the lock again.
func (s *Service) change(ctx context.Context, subject any, do func(context.Context) error) error {
	if err := s.tr.Tasks.Check(ctx); err != nil {
		return err
	}
	var lockErr error
	err := s.tr.Conns.Retry(ctx, func() error {
		var lock *transport.Lock
		if lock, lockErr = s.tr.Locks.Acquire(ctx, names.TopologyLock()); lockErr != nil {
			return nil // It has been tried again already.
		}
		defer lock.Release(ctx)
		defer s.tr.Process.Generation.Add(1)
		return lock.WhileHeld(ctx, func(ctx context.Context) error {
			if err := s.Catalog.Sync(ctx); err != nil {
				return err
			}
			if err := s.Catalog.CheckReadable(); err != nil {
				return err
			}
			return do(ctx)
		})
	})
	return s.tr.Explain(subject, cmp.Or(lockErr, err))
}
