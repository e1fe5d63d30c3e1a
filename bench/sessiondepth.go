package main

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/servicebus"
)

// sessionMemory is the bound that the manual states, in MiB.
const sessionMemory = 256

// measureSessionDepth has a child keep many waiting sessions with a state each, and then few with large messages.
func measureSessionDepth(ctx context.Context, a *arena, r *report) error {
	const large = 1 << 20
	for _, c := range []struct {
		what            string
		sessions, bytes int
	}{
		{fmt.Sprintf("%d waiting sessions with state", a.sessions), a.sessions, a.size},
		{fmt.Sprintf("%d waiting sessions of 1 MiB", a.sessions/100), a.sessions / 100, large},
	} {
		opened := len(a.closers)
		if err := a.open(ctx); err != nil {
			return err
		}
		began := time.Now()
		if err := cmp.Or(a.ensureSessions(ctx), sendSessions(ctx, a.client, make([]byte, c.bytes), c.sessions)); err != nil {
			return err
		}
		sending := time.Since(began)
		used, err := inChild(ctx, errand{URL: a.url, Sessions: c.sessions})
		if err != nil {
			return err
		}
		began = time.Now()
		if err := checkLastSession(ctx, a.client, c.sessions); err != nil {
			return err
		}
		took := time.Since(began)
		queues, err := core.BusOf(a.client).Transport.Inspector.Queues(ctx, "")
		if err := cmp.Or(err, a.closeFrom(opened)); err != nil {
			return err
		}
		r.add(row{c.what + ": memory", a.queueType, "%.0f MiB", series{used.MiB}, "the limit", series{sessionMemory}, atMost(1)})
		r.add(row{c.what + ": queues", a.queueType, "%.0f", series{float64(len(queues))}, "the limit", series{32}, atMost(1)})
		r.add(row{c.what + ": a new keeper's start", a.queueType, "%.1f s", series{took.Seconds()}, "sending the messages", series{sending.Seconds()}, target{}})
	}
	return nil
}

// holdSessions is the child's side. To reach the last session it has to hold all those before it.
func holdSessions(ctx context.Context, client *servicebus.Client, n int) error {
	var next atomic.Int64
	if err := singly(64, func(ctx context.Context) error {
		id := sessionID(int(next.Add(1) - 1))
		session, err := client.AcceptSessionForQueue(ctx, sessionQueue, id, nil)
		if err != nil {
			return err
		}
		return cmp.Or(session.SetSessionState(ctx, fmt.Appendf(nil, "%-100s", id), nil), session.Close(ctx))
	})(ctx, n); err != nil {
		return err
	}
	return checkLastSession(ctx, client, n)
}

func checkLastSession(ctx context.Context, client *servicebus.Client, n int) error {
	session, err := client.AcceptSessionForQueue(ctx, sessionQueue, sessionID(n-1), nil)
	if err != nil {
		return err
	}
	state, err := session.GetSessionState(ctx, nil)
	if err == nil && len(state) == 0 {
		err = fmt.Errorf("session %s has lost its state", session.SessionID())
	}
	_, receiveErr := session.ReceiveMessages(ctx, 1, nil)
	return cmp.Or(err, receiveErr, session.Close(ctx))
}
