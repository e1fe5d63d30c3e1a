package servicebus

import (
	"context"

	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/mapping"
)

// Ping is a health check for a readiness probe. It returns nil if the broker answers, lets
// the user in and accepts messages, and if each of the entities exists, answers and is not
// disabled. Only their names count.
//
// It does not wait for a broker that is down, and takes at most 5 s. It needs no management
// API, touches no message, and does not keep an entity with AutoDeleteOnIdle alive.
func (c *Client) Ping(ctx context.Context, entities ...Entity) error {
	refs := make([]mapping.Ref, len(entities))
	for i, entity := range entities {
		if entity == nil {
			return buserr.Errorf(CodeInvalidArgument, "entity %d is nil: leave it out", i)
		}
		refs[i] = entity.Definition().Ref
		if err := refs[i].Check(); err != nil {
			return buserr.BadArgument(err)
		}
	}
	return buserr.Coded(c.bus.Health.Check(ctx, refs))
}
