// Package manage looks at one entity, and creates, changes, repairs and deletes it.
//
// Each change has a preview, which changes nothing. The change is refused if the entity is no longer as the preview saw it.
package manage

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"

	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/entities"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/reconcile"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
)

// Edit changes a definition. It may change the slice of rules, but not what they refer to.
type Edit func(*mapping.Definition) error

// Version is a digest of an entity's settings and rules.
func Version(d mapping.Definition) string {
	digest := sha256.New()
	for _, s := range Settings(d) {
		fmt.Fprintf(digest, "%q\n", s.Value)
	}
	fmt.Fprintf(digest, "%q\n", d.Settings.Status)
	for _, rule := range d.Definition().Rules {
		fmt.Fprintf(digest, "%q\n", FormOf(rule))
	}
	return hex.EncodeToString(digest.Sum(nil)[:12])
}

// PreviewCreate says what creating d would do. It needs the management API.
func PreviewCreate(ctx context.Context, conn ops.Conn, d mapping.Definition) (view.Preview, error) {
	d = d.Definition()
	if err := d.Check(); err != nil {
		return view.Preview{}, ops.Invalidf("%w", err)
	}
	if _, err := conn.Describe(ctx, d.Ref); err == nil {
		return view.Preview{}, ops.Blockedf("%v exists already: choose another name", d.Ref)
	} else if ops.FailureOf(err) != ops.NotFound {
		return view.Preview{}, err
	}
	if d.Kind == mapping.KindSubscription {
		if _, err := conn.Describe(ctx, mapping.TopicRef(d.Topic)); ops.FailureOf(err) == ops.NotFound {
			return view.Preview{}, ops.Invalidf("there is no topic %q: check its name, or create it first", d.Topic)
		} else if err != nil {
			return view.Preview{}, err
		}
	}
	step, err := stepTo(ctx, conn, d)
	return view.Preview{Step: step, Effects: effectsOfCreating(d)}, err
}

// Create makes an entity that must not exist yet.
func Create(ctx context.Context, conn ops.Conn, d mapping.Definition) error {
	_, err := ops.OnBus(ctx, conn, d.Settings.Partitions, func(ctx context.Context, bus *core.Bus) (struct{}, error) {
		return struct{}{}, bus.Entities.Create(ctx, d)
	})
	return err
}

// PreviewUpdate says what an edit would do. It fails if the entity is no longer at version, unless that is empty.
// It needs the management API.
func PreviewUpdate(ctx context.Context, conn ops.Conn, ref mapping.Ref, version string, edit Edit) (view.Preview, error) {
	e, err := conn.Describe(ctx, ref)
	if err != nil {
		return view.Preview{}, err
	}
	before, after := e.Definition, e.Definition
	if version != "" && version != Version(before) {
		return view.Preview{}, changedMeanwhile()
	}
	after.Rules = slices.Clone(after.Rules)
	if err := edit(&after); err != nil {
		return view.Preview{}, err
	}
	after = after.Definition()
	if err := after.Check(); err != nil {
		return view.Preview{}, ops.Invalidf("%w", err)
	} else if err := entities.CheckChange(before, after); err != nil {
		return view.Preview{}, ops.Invalidf("%w", err)
	}
	after.Settings.QueueType = "" // It applies only to new queues, so it is no reason to make these again.
	step, err := stepTo(ctx, conn, after)
	return view.Preview{Step: step, Effects: effectsOfChanging(before, after), Version: Version(before)}, err
}

// Update applies an edit, unless the entity has changed since it was at version. It returns what it has changed.
func Update(ctx context.Context, conn ops.Conn, ref mapping.Ref, version string, edit Edit) ([]view.Difference, error) {
	var before mapping.Definition
	after, err := ops.OnBus(ctx, conn, 0, func(ctx context.Context, bus *core.Bus) (mapping.Definition, error) {
		return bus.Entities.Update(ctx, ref, func(d *mapping.Definition) error {
			if Version(*d) != version {
				return changedMeanwhile()
			}
			before = *d
			d.Rules = slices.Clone(d.Rules)
			return edit(d)
		})
	})
	if err != nil {
		return nil, err
	}
	return reconcile.Differences(before, after), nil
}

func changedMeanwhile() error {
	return ops.Blockedf("the entity has changed since this form was opened, so nothing was done: look at it again, and start afresh")
}

// SetStatus enables or disables an entity.
func SetStatus(status mapping.Status) Edit {
	return func(d *mapping.Definition) error {
		d.Settings.Status = status
		return nil
	}
}

func stepTo(ctx context.Context, conn ops.Conn, d mapping.Definition) (view.Step, error) {
	live, err := ops.OnBus(ctx, conn, 0, reconcile.Read)
	if err != nil {
		return view.Step{}, err
	}
	for _, target := range []string{d.Settings.ForwardTo, d.Settings.ForwardDeadLettersTo} {
		isTarget := func(other mapping.Definition) bool { return other.Exchange() == target }
		if target != "" && !slices.ContainsFunc(live.Definitions(), isTarget) {
			return view.Step{}, ops.Invalidf("there is no queue or topic %q to forward to: check its name, or create it first", target)
		}
	}
	step, err := reconcile.StepTo(live, d)
	if err != nil {
		return step, ops.Blockedf("%w", err)
	}
	return step, nil
}
