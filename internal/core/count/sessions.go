package count

import (
	"context"
	"time"

	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/session"
	"github.com/relbus/relbus/internal/core/transport"
)

// censusTimeout bounds the wait for a keeper, which may be frozen or still taking over.
const censusTimeout = 5 * time.Second

// sessionMeter finds out what the queues of an entity with sessions do not show.
type sessionMeter struct {
	tr       *transport.Transport
	sessions *session.Service
}

// hasKeeper reports whether a client holds the entity's messages, of which the broker then counts only the ready ones exactly.
func (m sessionMeter) hasKeeper(ctx context.Context, e catalog.Entity) bool {
	if !e.Settings.RequiresSession {
		return false
	}
	stats, _ := m.tr.Objects.Stat(ctx, names.Roster(e.Queue()))
	return stats.Consumers > 0
}

// askKeeper replaces the broker's figures by the keeper's, if there is one and it answers.
func (m sessionMeter) askKeeper(ctx context.Context, e catalog.Entity, counts *Counts) {
	if !m.hasKeeper(ctx, e) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, censusTimeout)
	defer cancel()
	if census, err := m.sessions.Census(ctx, e.Ref); err == nil {
		counts.Ready, counts.Locked, counts.Consumers = census.Waiting, census.Out, census.Owners
		counts.Unknown &^= Ready | Locked | Consumers
	}
}

// mayHaveUnlisted reports whether the first release may have left queues of the entity's sessions, which only a listing finds.
func (m sessionMeter) mayHaveUnlisted(ctx context.Context, e catalog.Entity) bool {
	if !e.Settings.RequiresSession {
		return false
	}
	exists, err := m.tr.Objects.QueueExists(ctx, names.TicketQueue(e.Queue()))
	return exists || err != nil
}
