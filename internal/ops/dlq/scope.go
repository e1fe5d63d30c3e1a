package dlq

import (
	"context"

	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/names"
	"github.com/relbus/relbus/internal/ops/selector"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
)

// Scope is the entities whose dead letters an operator has named.
type Scope struct {
	// Refs has the one entity that was named or, for a pattern, those of its matches that may have dead letters.
	Refs []mapping.Ref
	// IsPattern says that the name has a wildcard. Miss is then a warning if that matches no entity at all.
	IsPattern bool
	Miss      string

	conn ops.Conn
}

// Find returns the entity with a name or, if there is none, those that the name matches as a pattern. Only that needs the management API.
func Find(ctx context.Context, conn ops.Conn, name string) (Scope, error) {
	pattern := names.ParsePattern(name)
	e, err := conn.Resolve(ctx, name)
	switch isAbsent := ops.FailureOf(err) == ops.NotFound || ops.FailureOf(err) == ops.Invalid; {
	case isAbsent && pattern.Wild:
		matched, misses, err := conn.Match(ctx, []string{name})
		if err != nil {
			return Scope{}, err
		}
		s, err := scopeOf(ctx, conn, matched)
		if len(misses) > 0 {
			s.Miss = misses[0]
		}
		return s, err
	case isAbsent && pattern.Literal != name:
		e, err = conn.Resolve(ctx, pattern.Literal)
	}
	return Scope{Refs: []mapping.Ref{e.Ref}, conn: conn}, err
}

// FindAll is [Find] for every entity.
func FindAll(ctx context.Context, conn ops.Conn) (Scope, error) {
	entities, err := conn.List(ctx)
	if err != nil {
		return Scope{}, err
	}
	return scopeOf(ctx, conn, entities)
}

func scopeOf(ctx context.Context, conn ops.Conn, entities []catalog.Entity) (Scope, error) {
	counts, err := conn.ExactCounts(ctx, entities)
	if err != nil {
		return Scope{}, err
	}
	s := Scope{IsPattern: true, conn: conn}
	for i, e := range entities {
		if dead := ops.CountsOf(counts[i]).Dead; !dead.Known || dead.N > 0 {
			s.Refs = append(s.Refs, e.Ref)
		}
	}
	return s, nil
}

// Each calls do for one entity after another, until it fails. Of a pattern's entities
// it passes over one that has gone since, or that lacks the letters which were asked for by id or sequence number.
func (s Scope) Each(progress ops.Progress, do func(*Queue) error) error {
	for _, ref := range s.Refs {
		q, err := Open(s.conn, ref, progress)
		if err == nil {
			err = do(q)
		}
		if err != nil && (!s.IsPattern || ops.FailureOf(err) != ops.NotFound) {
			return err
		}
	}
	return nil
}

// Summarize is [Queue.Summarize] for each entity. The result is never nil.
func (s Scope) Summarize(ctx context.Context, selected *selector.Selector, progress ops.Progress) ([]view.DeadLetterGroup, error) {
	rows := []view.DeadLetterGroup{}
	err := s.Each(progress, func(q *Queue) error {
		groups, err := q.Summarize(ctx, selected)
		rows = append(rows, groups...)
		return err
	})
	return rows, err
}
