// Package health finds out whether a client could send and receive now. It changes
// nothing in the broker, counts as no use of an entity, and has no state.
package health

import (
	"context"
	"fmt"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/mapping"
)

// timeout bounds a check whose caller has set no earlier deadline.
const timeout = 5 * time.Second

// Checker checks a client's connections, and entities.
type Checker struct {
	tr      *transport.Transport
	catalog *catalog.Catalog
}

// NewChecker returns a Checker.
func NewChecker(tr *transport.Transport, catalog *catalog.Catalog) Checker {
	return Checker{tr, catalog}
}

// Check returns the first fault that it finds. It does not wait for a broker that is down to come back.
func (c Checker) Check(ctx context.Context, refs []mapping.Ref) error {
	if err := c.tr.Tasks.Check(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := c.checkConnections(ctx)
	if err == nil && len(refs) > 0 {
		err = c.catalog.Refresh(ctx, catalog.ReceiverMaxAge)
	}
	if err == nil {
		err = syncx.Parallel(ctx, refs, func(ctx context.Context, ref mapping.Ref) error { return c.tr.Explain(ref, c.checkEntity(ctx, ref)) })
	}
	if err == context.DeadlineExceeded { //nolint:errorlint // Any other error has its cause already.
		err = fmt.Errorf("%w: it has not answered in time: %w", broker.ErrClosed, err)
	}
	return c.tr.Explain(c.tr.Endpoint, err)
}

func (c Checker) checkConnections(ctx context.Context) error {
	// Starting no consumer, a reader takes a round trip that needs no permission.
	reader, err := c.tr.Conns.OpenReader(ctx, names.Helper(names.RoleTrial, "", ""), make(chan struct{}, 1))
	if err != nil {
		return err
	}
	reader.Close(ctx)
	return c.tr.Publisher.Check(ctx)
}

func (c Checker) checkEntity(ctx context.Context, ref mapping.Ref) error {
	// A subscriber needs no permission on its topic, and some brokers would then not say whether that exists.
	if ref.Kind != mapping.KindSubscription {
		if exists, err := c.tr.Objects.ExchangeExists(ctx, ref.Exchange()); err != nil {
			return err
		} else if !exists {
			return buserr.NotFound(ref, buserr.CreateHint)
		}
	}
	if ref.Kind != mapping.KindTopic {
		if _, answered, err := c.tr.Objects.TimedStat(ctx, ref.Queue(), true); err != nil {
			return err
		} else if !answered {
			return fmt.Errorf("%w: it does not answer, and may have lost most of its nodes", broker.ErrUnavailable)
		}
	}
	switch e := c.catalog.Stored(ref); {
	case e == nil:
		return nil
	case e.Unreadable != nil:
		return e.Unreadable
	default:
		return e.CheckStatus(mapping.Disabled)
	}
}
