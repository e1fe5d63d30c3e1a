package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/format/suggest"
	"github.com/relbus/relbus/mapping"
)

// hintTimeout limits the listing behind a suggestion or a completion.
const hintTimeout = 3 * time.Second

// pathOf is an entity as the user writes it.
func pathOf(ref mapping.Ref) string {
	if ref.Kind == mapping.KindSubscription {
		return ref.Topic + "/" + ref.Name
	}
	return ref.Name
}

// readings lists the entities that an argument may stand for, since names can
// hold "/". A prefix such as "queue:" leaves one kind.
func readings(arg string) []mapping.Ref {
	if kind, path, ok := strings.Cut(arg, ":"); ok {
		refs := slices.DeleteFunc(readingsOfPath(path), func(ref mapping.Ref) bool { return string(ref.Kind) != kind })
		if len(refs) > 0 {
			return append(refs, readingsOfPath(arg)...)
		}
	}
	return readingsOfPath(arg)
}

func readingsOfPath(path string) []mapping.Ref {
	refs := []mapping.Ref{mapping.QueueRef(path), mapping.TopicRef(path)}
	for i, r := range path {
		if r == '/' {
			refs = append(refs, mapping.SubscriptionRef(path[:i], path[i+1:]))
		}
	}
	return refs
}

// resolve finds the entity that an argument names. It needs no management API, except to make a suggestion.
func (a *app) resolve(ctx context.Context, arg string) (core.Entity, error) {
	refs := slices.DeleteFunc(readings(arg), func(ref mapping.Ref) bool { return ref.Check() != nil })
	if len(refs) == 0 {
		return core.Entity{}, usagef("%w", mapping.TopicRef(arg).Check())
	}
	bus, err := a.bus()
	if err != nil {
		return core.Entity{}, err
	}
	ctx, cancel := a.step(ctx)
	defer cancel()
	var found []core.Entity
	for _, ref := range refs {
		if e, err := bus.Describe(ctx, ref); err == nil {
			found = append(found, e)
		} else if !core.HasCode(err, core.CodeNotFound) {
			return core.Entity{}, err
		}
	}
	switch len(found) {
	case 0:
		return core.Entity{}, exitf(exitNotFound, "%s has no queue, topic or subscription %q%s", bus.Endpoint(), arg, didYouMean(arg, a.knownRefs(ctx)))
	case 1:
		return found[0], nil
	}
	return core.Entity{}, usagef("%q is both %s and %s: put queue:, topic: or subscription: before it", arg, found[0].Ref, found[1].Ref)
}

// didYouMean is the end of an error about a mistyped entity, or "".
func didYouMean(arg string, known []mapping.Ref) string {
	paths := make([]string, len(known))
	for i, ref := range known {
		paths[i] = pathOf(ref)
		if ref.Kind == mapping.KindSubscription && (arg == ref.Queue() || arg == ref.Name) {
			return fmt.Sprintf("; did you mean %q?", paths[i])
		}
	}
	if closest, ok := suggest.Closest(arg, paths); ok {
		return fmt.Sprintf("; did you mean %q?", closest)
	}
	return ""
}

// knownRefs lists the entities, if the broker will show them at once.
func (a *app) knownRefs(ctx context.Context) []mapping.Ref {
	ctx, cancel := context.WithTimeout(ctx, hintTimeout)
	defer cancel()
	entities, _ := a.listEntities(ctx)
	refs := make([]mapping.Ref, len(entities))
	for i, e := range entities {
		refs[i] = e.Ref
	}
	return refs
}

// listEntities needs the management API.
func (a *app) listEntities(ctx context.Context) ([]core.Entity, error) {
	bus, err := a.bus()
	if err != nil {
		return nil, err
	}
	ctx, cancel := a.step(ctx)
	defer cancel()
	entities, _, err := bus.List(ctx)
	return entities, err
}

// completeEntity completes a command's first argument in the shell.
func (a *app) completeEntity(cmd *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveDefault
	}
	var paths []cobra.Completion
	for _, ref := range a.knownRefs(cmd.Context()) {
		if path := pathOf(ref); strings.HasPrefix(path, prefix) && clean(path) == safe(path) {
			paths = append(paths, path)
		}
	}
	return paths, cobra.ShellCompDirectiveNoFileComp
}

// arguments checks the number of a command's arguments against its usage line. A most of -1 is no limit.
func arguments(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return usagef("an argument is missing: %s", cmd.UseLine())
		case most >= 0 && len(args) > most:
			return usagef("there are too many arguments: %s", cmd.UseLine())
		}
		return nil
	}
}
