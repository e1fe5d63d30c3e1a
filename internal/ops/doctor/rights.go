package doctor

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/naming"
)

// unusedName is a name under relbus. that no queue or exchange has.
func unusedName() string { return naming.Helper{Role: naming.RoleLock, Detail: rand.Text()}.String() }

// checkRights asks after a queue that does not exist: the broker checks the right first.
func checkRights(ctx context.Context, x *examination, conn broker.Conn, alarmed bool) {
	ctx, cancel := context.WithTimeout(ctx, min(x.timeout, quickTimeout))
	defer cancel()
	absent := unusedName()
	var granted, denied []string
	try := func(right string, err error) {
		switch {
		case broker.Is(err, broker.CodeAccessRefused):
			denied = append(denied, right)
		case err == nil, broker.Is(err, broker.CodeNotFound):
			granted = append(granted, right)
		case reachedLimit(x, err), x.hasFailed(stepLimits): // The broker has closed the connection.
		case conn.Blocked() == "":
			x.add(stepRights, Warning, fmt.Sprintf("%s could not be tried: %v", right, err), "Run this again, and see the broker's log.")
		}
	}
	try("configure", conn.DeleteQueue(ctx, absent))
	reader, err := conn.OpenReader(ctx, absent, make(chan struct{}, 1))
	if err == nil {
		_, _, err = reader.Get(ctx)
		reader.Close(ctx)
	}
	try("read", err)
	if !alarmed { // A connection that publishes during an alarm hangs until that ends.
		try("write", errors.Join(conn.Publish(ctx, "", []broker.Message{{Key: absent}}, false)...))
		// The broker tells of an alarm only after a publish. A round trip gives it the time.
		if _ = conn.StatExchange(ctx, absent); conn.Blocked() != "" {
			x.checks[stepAlarms] = nil
			x.add(stepAlarms, Failed, "the broker blocks publishers: "+conn.Blocked(), alarmAdvice)
		}
	}
	switch {
	case len(denied) > 0:
		x.add(stepRights, Warning, fmt.Sprintf("the user may not %s what relbus needs beside the entities", strings.Join(denied, " or ")),
			"With `rabbitmqctl set_permissions`, let configure, write and read match the entities and ^relbus\\., and write also amq.default.")
	case len(granted) > 0:
		x.add(stepRights, OK, "the user may "+strings.Join(granted, ", "), "")
	case len(x.checks[stepRights]) == 0:
		x.add(stepRights, Skipped, "the broker refused to be asked", "")
	}
	if detail, advice := passiveDeclareTrouble(x.version, denied); detail != "" {
		x.add(stepRights, Warning, detail, advice)
	}
}

// passiveDeclareTrouble says what the denied rights cost on the releases where
// a passive declare, by which relbus asks whether something exists, needs a right.
func passiveDeclareTrouble(version broker.Version, denied []string) (detail, advice string) {
	switch {
	case !slices.Contains(denied, "configure"):
	case version == broker.Version{4, 2, 6}, version == broker.Version{4, 3, 0}:
		return fmt.Sprintf("RabbitMQ %v tells only a user with configure whether a queue or exchange exists, so this user cannot use much of relbus", version),
			"Upgrade to 4.2.7, 4.3.1 or later, where any one right will do, or grant configure on the entities and ^relbus\\."
	case version.AtLeast(broker.Version{4, 2, 7}) && slices.Contains(denied, "read"):
		return fmt.Sprintf("RabbitMQ %v tells only a user with some right on a queue whether it exists, so this user may be unable to look for stored settings", version),
			"Grant at least read on ^relbus\\."
	}
	return "", ""
}
