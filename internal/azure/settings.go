package azure

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus/admin"

	"github.com/relbus/relbus/internal/format/iso8601"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/topology"
)

const (
	defaultDuplicateWindow = 10 * time.Minute
	// longestIdle is the most that the setting may be. Authors write P9999D and the like for "never".
	longestIdle = 3650 * 24 * time.Hour
)

// properties are those of any kind of entity, under a queue's names.
type properties struct {
	admin.QueueProperties
	deadLettersOnRuleError *bool
}

func ofTopic(t admin.TopicProperties) properties {
	return properties{QueueProperties: admin.QueueProperties{
		DefaultMessageTimeToLive: t.DefaultMessageTimeToLive, AutoDeleteOnIdle: t.AutoDeleteOnIdle, Status: t.Status, UserMetadata: t.UserMetadata,
		RequiresDuplicateDetection: t.RequiresDuplicateDetection, DuplicateDetectionHistoryTimeWindow: t.DuplicateDetectionHistoryTimeWindow,
		MaxMessageSizeInKilobytes: t.MaxMessageSizeInKilobytes, EnablePartitioning: t.EnablePartitioning, AuthorizationRules: t.AuthorizationRules,
	}}
}

func ofSubscription(s admin.SubscriptionProperties) properties {
	return properties{deadLettersOnRuleError: s.EnableDeadLetteringOnFilterEvaluationExceptions, QueueProperties: admin.QueueProperties{
		DefaultMessageTimeToLive: s.DefaultMessageTimeToLive, AutoDeleteOnIdle: s.AutoDeleteOnIdle, Status: s.Status, UserMetadata: s.UserMetadata,
		LockDuration: s.LockDuration, MaxDeliveryCount: s.MaxDeliveryCount, RequiresSession: s.RequiresSession,
		DeadLetteringOnMessageExpiration: s.DeadLetteringOnMessageExpiration,
		ForwardTo:                        s.ForwardTo, ForwardDeadLetteredMessagesTo: s.ForwardDeadLetteredMessagesTo,
	}}
}

// settings leaves at zero what is relbus's default too. The warnings follow the entity's name.
func (p *properties) settings(kind mapping.Kind) (s mapping.Settings, warnings []topology.Problem, err error) {
	warn := func(kind, format string, args ...any) {
		warnings = append(warnings, topology.Problem{Kind: kind, Message: fmt.Sprintf(format, args...)})
	}
	duration := func(text *string) time.Duration {
		if orZero(text) == "" {
			return 0
		}
		d, parseErr := iso8601.Parse(*text)
		err = errors.Join(err, parseErr)
		return unless(d, iso8601.Never)
	}
	s = mapping.Settings{
		LockDuration:     unless(duration(p.LockDuration), mapping.DefaultLockDuration),
		MaxDeliveryCount: unless(int(orZero(p.MaxDeliveryCount)), mapping.DefaultMaxDeliveryCount),
		TimeToLive:       duration(p.DefaultMessageTimeToLive), AutoDeleteOnIdle: duration(p.AutoDeleteOnIdle),
		DropExpired:     kind != mapping.KindTopic && !orZero(p.DeadLetteringOnMessageExpiration),
		DropOnRuleError: p.deadLettersOnRuleError != nil && !*p.deadLettersOnRuleError,
		RequiresSession: orZero(p.RequiresSession),
		ForwardTo:       pathOf(p.ForwardTo), ForwardDeadLettersTo: pathOf(p.ForwardDeadLetteredMessagesTo),
	}
	if orZero(p.RequiresDuplicateDetection) {
		s.DuplicateWindow = cmp.Or(duration(p.DuplicateDetectionHistoryTimeWindow), defaultDuplicateWindow)
	}
	if text := orZero(p.UserMetadata); text != "" {
		s.Metadata = map[string]string{"UserMetadata": text}
	}
	switch status := mapping.Status(orZero(p.Status)); status {
	case mapping.Disabled, mapping.SendDisabled, mapping.ReceiveDisabled:
		s.Status = status
	default: // The others, such as Restoring, pass.
	}
	if s.AutoDeleteOnIdle > longestIdle {
		s.AutoDeleteOnIdle = 0
		warn("never-idle", "an idle time of more than ten years is read as never")
	}
	if size := orZero(p.MaxMessageSizeInKilobytes) << 10; size < wire.MaxBodySize {
		s.MaxMessageSize = int(size)
	} else if size > wire.MaxBodySize {
		warn("message-size", "messages are limited to 16 MiB on RabbitMQ, not %d KiB", size>>10)
	}
	if orZero(p.EnablePartitioning) {
		warn("ignored-enablePartitioning", `partitioning is left out: to spread a queue by PartitionKey, set "partitions"`)
	}
	if len(p.AuthorizationRules) > 0 {
		warn("ignored-resource", "its shared access policies are left out: set up RabbitMQ's users, or the gateway's keys")
	}
	return s, warnings, err
}

// pathOf gives the entity that a forwarding names, which the service reads back as a URL.
func pathOf(target *string) string {
	if u, err := url.Parse(orZero(target)); err == nil && u.Host != "" {
		return strings.Trim(u.Path, "/")
	}
	return orZero(target)
}

// unless gives zero for the value that zero stands for.
func unless[T comparable](value, usual T) (zero T) {
	if value == usual {
		return zero
	}
	return value
}

func orZero[T any](p *T) (value T) {
	if p != nil {
		value = *p
	}
	return value
}
