package transport

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/relbus/relbus/internal/core/buserr"
)

const (
	defaultRetryDelay    = 50 * time.Millisecond
	defaultMaxRetryDelay = time.Second
	// RestartTimeout outlasts a broker's restart.
	RestartTimeout = 2 * time.Minute
	// firstContactRetries is low because a broker that has never answered is
	// more likely a wrong address than an outage.
	firstContactRetries = 3
)

// RetryOptions has the fields of servicebus.RetryOptions, which documents them.
type RetryOptions struct {
	MaxRetries    int32
	RetryDelay    time.Duration
	MaxRetryDelay time.Duration
}

func (o RetryOptions) backOff(hasConnected bool) backoff.BackOff {
	longest := cmp.Or(o.MaxRetryDelay, max(defaultMaxRetryDelay, o.RetryDelay))
	delays := backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(max(0, min(longest, cmp.Or(o.RetryDelay, defaultRetryDelay)))),
		backoff.WithMaxInterval(longest),
		backoff.WithMultiplier(2),
		backoff.WithRandomizationFactor(0.2),
		backoff.WithMaxElapsedTime(0),
	)
	switch {
	case o.MaxRetries != 0:
		return backoff.WithMaxRetries(delays, uint64(max(o.MaxRetries, 0)))
	case !hasConnected:
		return backoff.WithMaxRetries(delays, firstContactRetries)
	default:
		delays.MaxElapsedTime = RestartTimeout
		return delays
	}
}

// withCause adds to a context's error what the call was struggling with.
func withCause(interrupted, cause error) error {
	switch {
	case !buserr.IsBareContextError(interrupted):
		return interrupted
	case errors.Is(cause, interrupted):
		return cause
	default:
		return fmt.Errorf("%w: %w", cause, interrupted)
	}
}
