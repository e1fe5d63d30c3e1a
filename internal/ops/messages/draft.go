package messages

import (
	"context"

	"github.com/relbus/relbus/internal/core/send"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/migrate"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
)

// FromDraft makes an input of one message, and fails if that cannot be sent.
func FromDraft(draft *view.Draft) (Input, error) {
	m, err := Overrides{}.Encode(draft.Clone())
	if err != nil {
		return Input{}, ops.Invalidf("%w", err)
	}
	return Input{func(yield func(send.Copy, error) bool) { yield(m, nil) }}, nil
}

// Explain says where a draft would go if it were sent to a queue or topic now, by the broker's own rules and
// bindings. Nothing is sent. It needs the management API.
func Explain(ctx context.Context, conn ops.Conn, target mapping.Ref, draft *view.Draft) (view.Explanation, error) {
	m, err := migrate.Sample(&draft.Message)
	if err != nil {
		return view.Explanation{}, err
	}
	return migrate.Explain(ctx, conn, nil, string(target.Kind)+":"+target.Name, m)
}
