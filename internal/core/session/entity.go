package session

import (
	"context"
	"slices"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
)

const (
	// idArgument holds a session's id, which the name of its queue has only as a digest.
	idArgument = "x-relbus-session"
	// handoverTimeout is how long a queue is given to notice that its last owner has died.
	handoverTimeout = 2 * time.Second
)

// entity names the objects of one queue or subscription with sessions. It never changes.
type entity struct {
	*Deps
	tr  *transport.Transport
	ref mapping.Ref
	// queue is the entity's own.
	queue string
}

func (e *entity) sessionQueue(id string) string {
	return names.Helper(naming.RoleSession, naming.Digest(id), e.queue)
}

func (e *entity) stateQueue(id string) string {
	return names.Helper(naming.RoleState, naming.Digest(id), e.queue)
}

func (e *entity) sessionLock(id string) string {
	return names.Helper(naming.RoleLock, naming.Digest(id), e.queue)
}

func (e *entity) queueLock() string { return names.QueueLock(e.queue) }

// entry returns the settings as last read.
func (e *entity) entry() *catalog.Entry {
	if stored := e.Catalog.Stored(e.ref); stored != nil {
		return stored
	}
	return catalog.DefaultEntry(e.ref)
}

// ListQueues lists the message and state queues of the sessions of the entity whose own queue is given.
func ListQueues(ctx context.Context, inspector broker.Inspector, queue string) ([]broker.QueueInfo, error) {
	helpers, err := inspector.Queues(ctx, names.Helper("", "", ""))
	return slices.DeleteFunc(helpers, func(info broker.QueueInfo) bool {
		h, _ := naming.ParseHelper(info.Name)
		return h.Role != naming.RoleSession && h.Role != naming.RoleState || !h.Serves(queue)
	}), err
}
