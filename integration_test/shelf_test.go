package integration_test

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"testing"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/policies"
	"github.com/relbus/relbus/internal/core/shelf"
	"github.com/relbus/relbus/internal/core/storage"
	"github.com/relbus/relbus/internal/wire"
)

// openShelf loads a shelf on the word of a backlog. Close gives its messages back.
func (f *fixture) openShelf(backlog shelf.Backlog) (s *shelf.Shelf, closeShelf func(), err error) {
	bus := core.BusOf(f.Client)
	limits := policies.NewReader(bus.Transport)
	store := storage.NewStore(bus.Transport, limits, storage.NewCreator(bus.Transport))
	s = shelf.New(shelf.Deps{Transport: bus.Transport, Store: store, Queues: bus.Queues, Budget: shelf.NewBudget(1 << 20)}, shelf.Config{
		Queue: store.Queue(backlog.Queue), Allow: func(policies.Limits) error { return nil }, Found: func(*shelf.Item, broker.Delivery) {},
	})
	ctx, stop := context.WithCancel(f.ctx)
	var running sync.WaitGroup
	running.Go(func() { _ = s.Run(ctx) })
	return s, func() {
		stop()
		running.Wait()
		s.Close(f.ctx)
	}, s.Load(ctx, backlog)
}

// A broker that has just come back can report any count. A state that a keeper missed for that would read as none.
func TestAShelfLoadsItsWholeQueueWhateverTheBrokerCounted(t *testing.T) {
	onBroker(t, func(t *testing.T, f *fixture) {
		const queue, stored = "relbus.shelf", 500
		first, closeFirst, err := f.openShelf(shelf.Backlog{Queue: queue})
		f.ok(err)
		var records []*wire.Draft
		for i := range stored {
			records = append(records, wire.StateRecord(strconv.Itoa(i), []byte("state"), int64(i+1)))
		}
		_, err = first.Put(f.ctx, records...)
		f.ok(err)

		_, closeEarly, err := f.openShelf(shelf.Backlog{Queue: queue, Exists: true})
		f.equal(errors.Is(err, shelf.ErrOutOfStep), true)
		closeEarly()
		closeFirst()

		for _, counted := range []int{0, 1, stored, stored + 1} {
			f.until("the last holder has let go", func() bool {
				stats, err := core.BusOf(f.Client).Transport.Objects.Stat(f.ctx, queue)
				return err == nil && stats.Consumers == 0 && stats.Ready == stored
			})
			s, closeShelf, err := f.openShelf(shelf.Backlog{Queue: queue, Exists: true, Ready: counted})
			f.ok(err)
			if s.Len() != stored {
				t.Errorf("on a count of %d it loaded %d of %d", counted, s.Len(), stored)
			}
			closeShelf()
		}
	})
}
