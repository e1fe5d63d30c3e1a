// Package policy works out what RabbitMQ's policies do to a queue, and how an
// operator can exempt relbus's queues from them. It does no I/O.
package policy

import (
	"cmp"
	"math"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/routing"
)

// None stands for a limit that is not set.
const None = math.MaxInt64

// The policy keys that make a queue drop, refuse or hide messages.
const (
	Expires       = "expires"
	MessageTTL    = "message-ttl"
	MaxLength     = "max-length"
	MaxBytes      = "max-length-bytes"
	Overflow      = "overflow"
	DeliveryLimit = "delivery-limit"
	DelayedRetry  = "delayed-retry-type"
	MaxAge        = "max-age"
)

const (
	// DefaultDeliveryLimit is RabbitMQ 4's, for a quorum queue that sets none.
	DefaultDeliveryLimit = 20
	// A message never comes back this often, and a queue never gets this long.
	unreachableReturns = 1 << 20
	unreachableLength  = 1 << 50
)

// Limits are the ways in which one classic or quorum queue lets go of messages by itself.
type Limits struct {
	source broker.QueuePolicy
	// Expires, MessageTTL, MaxLength and MaxBytes are the policies' alone, since
	// relbus sets such arguments on purpose.
	Expires, MessageTTL time.Duration
	MaxLength, MaxBytes int64
	// DropsHead says that a full queue lets go of its oldest message. Otherwise it refuses the new one.
	DropsHead bool
	// DeliveryLimit is how often a message can be returned and stay, by policy, argument or default.
	DeliveryLimit int64
	// HidesReturns says that a message which is given back is out of reach for a while.
	HidesReturns bool
}

// Unlimited is a queue that keeps all that it is given.
var Unlimited = Limits{Expires: None, MessageTTL: None, MaxLength: None, MaxBytes: None, DeliveryLimit: None}

// LimitsOf merges a queue's policies and arguments as that version of RabbitMQ does.
func LimitsOf(q broker.QueuePolicy, version broker.Version) Limits {
	l := Limits{
		source:  q,
		Expires: duration(q.Definition, Expires), MessageTTL: duration(q.Definition, MessageTTL),
		MaxLength: length(q.Definition, MaxLength), MaxBytes: length(q.Definition, MaxBytes),
		DeliveryLimit: None,
	}
	byPolicy, _ := q.Definition[Overflow].(string)
	byArgument, _ := q.Arguments["x-"+Overflow].(string)
	if q.Arguments["x-queue-type"] != "quorum" {
		l.DropsHead = cmp.Or(byArgument, byPolicy, "drop-head") == "drop-head"
		return l
	}
	l.DropsHead = cmp.Or(byPolicy, byArgument) != "reject-publish"
	l.DeliveryLimit = deliveryLimit(q, version)
	retry, _ := q.Definition[DelayedRetry].(string)
	l.HidesReturns = retry != "" && retry != "disabled" && q.Definition["delayed-retry-min"] != nil && q.Arguments["x-delayed-retry-min"] != int64(0)
	return l
}

func duration(definition routing.Table, key string) time.Duration {
	if ms, isSet := definition[key].(int64); isSet && ms < None/int64(time.Millisecond) {
		return time.Duration(ms) * time.Millisecond
	}
	return None
}

func length(definition routing.Table, key string) int64 {
	if n, isSet := definition[key].(int64); isSet && n < unreachableLength {
		return n
	}
	return None
}

func deliveryLimit(q broker.QueuePolicy, version broker.Version) int64 {
	isVersion4 := version.AtLeast(broker.Version{4})
	limit, isSet := int64(None), false
	for _, value := range []any{q.Definition[DeliveryLimit], q.Arguments["x-"+DeliveryLimit]} {
		n, ok := value.(int64)
		isSet = isSet || ok
		// RabbitMQ 4 takes a negative limit as none, and RabbitMQ 3 as one that is already passed.
		if ok && n < unreachableReturns && (n >= 0 || !isVersion4) {
			limit = min(limit, max(n, 0))
		}
	}
	if !isSet && isVersion4 {
		return DefaultDeliveryLimit
	}
	return limit
}

// IsBounded reports whether the queue has a length limit.
func (l Limits) IsBounded() bool { return l.MaxLength != None || l.MaxBytes != None }

// FirstOf returns the first of keys by which a policy limits the queue, or "".
func (l Limits) FirstOf(keys ...string) string {
	limits := map[string]bool{
		Expires: l.Expires != None, MessageTTL: l.MessageTTL != None, MaxLength: l.MaxLength != None, MaxBytes: l.MaxBytes != None,
		DeliveryLimit: l.DeliveryLimit != None && l.source.Definition[DeliveryLimit] != nil, DelayedRetry: l.HidesReturns,
	}
	for _, key := range keys {
		if limits[key] {
			return key
		}
	}
	return ""
}
