package doctor

import (
	"context"
	"errors"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/broker/rabbit"
)

// needStreams lists the features that keep a record in a stream.
var needStreams = []string{
	"stored settings and rules other than exact values, and so also sessions and partitions",
	"duplicate detection",
	"cancelling a schedule",
}

func checkStreams(ctx context.Context, x *examination, conn broker.Conn) {
	ctx, cancel := context.WithTimeout(ctx, min(x.timeout, quickTimeout))
	defer cancel()
	switch err := rabbit.ProbeStreams(ctx, conn, unusedName()); {
	case errors.Is(err, broker.ErrNoStreams):
		advice := "The rest works without them. For these, turn streams on in the broker."
		if x.endpoint.NoStreams {
			advice = "The rest works without them. If the broker does support streams, put streams=on in the URL; Amazon MQ does not."
		}
		x.add(stepStreams, Warning, err.Error(), advice)
		for _, feature := range needStreams {
			x.add(stepStreams, Warning, "not available: "+feature, advice)
		}
	case errors.Is(err, broker.ErrQueueLimit):
		// This is the only sign of the cluster's limit, which the management API does not show.
		addReachedLimit(x, Warning, err.Error(), queueLimitEffect)
		fallthrough
	case err == nil:
		x.add(stepStreams, OK, "the broker has streams", "")
	case broker.Is(err, broker.CodeAccessRefused):
		x.add(stepStreams, Skipped, "only a user who may configure relbus.* can ask", "")
	case reachedLimit(x, err), x.hasFailed(stepLimits), x.hasFailed(stepAlarms):
		x.add(stepStreams, Skipped, "the broker refused to be asked", "")
	default:
		x.add(stepStreams, Warning, "it could not be checked: "+err.Error(), "Run this again, and see the broker's log.")
	}
}
