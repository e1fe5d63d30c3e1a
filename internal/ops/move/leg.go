package move

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/relbus/relbus/internal/ops"
)

const (
	// sessionsAtOnce hides the round trips that each session costs.
	sessionsAtOnce      = 8
	reasonSessionLocked = "locked by a receiver: stop that, and move again"
)

// leg is the part of a move that goes from one entity to one target.
type leg struct {
	source Source
	entity Entity
	target *target
	// conn leads to the target's broker.
	conn    ops.Conn
	options *Options
	meter   *meter
	report  *report
}

// pass goes once through each state that is asked for.
func (l *leg) pass(ctx context.Context) error {
	l.report.beginPass()
	l.target.beginPass()
	var bySession []State
	for _, state := range States() {
		if !slices.Contains(l.options.States, state) || l.meter.room() == 0 {
			continue
		}
		var err error
		switch l.meter.restart(); {
		case l.options.DryRun:
			err = l.source.Look(ctx, l.entity, &Flow{State: state, leg: l})
		case !slices.Contains(l.entity.BySession, state):
			err = l.source.Take(ctx, l.entity, &Flow{State: state, leg: l})
		default:
			bySession = append(bySession, state)
		}
		if err != nil {
			return err
		}
	}
	if len(bySession) == 0 {
		return nil
	}
	return l.moveSessions(ctx, bySession)
}

func (l *leg) moveSessions(ctx context.Context, states []State) error {
	sessions, err := l.source.Sessions(ctx, l.entity)
	if err != nil {
		return err
	}
	l.meter.restart()
	group, running := errgroup.WithContext(ctx)
	if group.SetLimit(sessionsAtOnce); l.meter.limit > 0 || l.meter.perSecond > 0 {
		group.SetLimit(1)
	}
	for _, s := range sessions {
		if only := l.options.Selector.SessionIDs; running.Err() != nil || only != nil && !slices.Contains(only, s.ID) {
			continue
		}
		group.Go(func() error {
			if err := l.moveSession(running, s, states); err != nil {
				return fmt.Errorf("session %q: %w", s.ID, err)
			}
			return nil
		})
	}
	return cmp.Or(group.Wait(), ctx.Err())
}

func (l *leg) moveSession(ctx context.Context, s Listed, states []State) error {
	if l.meter.room() == 0 {
		return nil
	}
	session, err := l.source.Accept(ctx, l.entity, s)
	if err != nil {
		return err
	} else if session == nil {
		l.report.obstruct(1, "session", reasonSessionLocked)
		return nil
	}
	defer l.hold(ctx, session)()
	if slices.Contains(states, Active) && l.takesWholeSessions() {
		if mayFollow, err := l.moveState(ctx, s.ID, session); !mayFollow {
			return err
		}
	}
	for _, state := range states {
		if err := session.Take(ctx, &Flow{State: state, leg: l, inOrder: state == Active}); err != nil {
			return err
		}
	}
	return nil
}

// takesWholeSessions is false if the selection can split a session, whose state then stays with what is left.
func (l *leg) takesWholeSessions() bool {
	others := l.options.Selector.Criteria
	others.SessionIDs, others.Limit = nil, 0
	return reflect.ValueOf(others).IsZero()
}

// moveState goes before the messages, so that a receiver at the target never has those without it. It reports whether they may follow.
func (l *leg) moveState(ctx context.Context, id string, session Session) (bool, error) {
	ctx, cancel := l.conn.LastStep(ctx)
	defer cancel()
	state, err := session.State(ctx)
	if err != nil || state == nil {
		return err == nil, err
	}
	if end := l.target.end; !end.Settings.RequiresSession {
		l.report.obstruct(1, "session", fmt.Sprintf("only the state stays, since %v has no sessions", end.Ref))
		return true, nil
	}
	if obstacle, err := l.target.putState(ctx, id, state); err != nil {
		return false, err
	} else if obstacle != "" {
		l.report.obstruct(1, "session", obstacle)
		return false, nil
	}
	l.report.addSessionState()
	err = session.SetState(ctx, nil) // If it stayed, it would be out of date at the next move.
	return err == nil, err
}

// hold renews a session's lock, however slow the rate, until the returned function closes the session.
func (l *leg) hold(ctx context.Context, session Session) (release func()) {
	const shortestWait, longestWait = 50 * time.Millisecond, 10 * time.Second // The source's clock may be off.
	renewing, stop := context.WithCancel(context.WithoutCancel(ctx))
	var renewer sync.WaitGroup
	renewer.Go(func() {
		for until, err := session.LockedUntil(), error(nil); err == nil; { // The next receive reports a lost lock.
			select {
			case <-time.After(min(max(time.Until(until)/3, shortestWait), longestWait)):
				until, err = session.Renew(renewing)
			case <-renewing.Done():
				return
			}
		}
	})
	return func() {
		stop()
		renewer.Wait()
		ctx, cancel := l.conn.LastStep(ctx)
		defer cancel()
		_ = session.Close(ctx) // The lock ends by itself otherwise.
	}
}
