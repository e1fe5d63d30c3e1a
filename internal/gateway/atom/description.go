package atom

import (
	"encoding/xml"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/relbus/relbus/servicebus/admin"
)

// description has the elements of all three kinds of entity, in Azure's order. Those that are nil are left out.
type description struct {
	LockDuration                              *string
	MaxSizeInMegabytes                        *int32
	RequiresDuplicateDetection                *bool
	RequiresSession                           *bool
	DefaultMessageTimeToLive                  *string
	DeadLetteringOnMessageExpiration          *bool
	DeadLetteringOnFilterEvaluationExceptions *bool
	DefaultRuleDescription                    *ruleDescription
	DuplicateDetectionHistoryTimeWindow       *string
	MaxDeliveryCount                          *int32
	EnableBatchedOperations                   *bool
	SizeInBytes                               *int64
	MessageCount                              *int64
	FilteringMessagesBeforePublishing         *bool
	IsAnonymousAccessible                     *bool
	AuthorizationRules                        *struct{ AuthorizationRule []struct{} }
	Status                                    *admin.EntityStatus
	ForwardTo                                 *string
	UserMetadata                              *string
	CreatedAt, UpdatedAt, AccessedAt          *timestamp
	SupportOrdering                           *bool
	CountDetails                              *countDetails
	SubscriptionCount                         *int32
	SQLFilterCount                            *int32 `xml:"SqlFilterCount"`
	CorrelationFilterCount                    *int32
	AutoDeleteOnIdle                          *string
	EnablePartitioning                        *bool
	EntityAvailabilityStatus                  *string
	ForwardDeadLetteredMessagesTo             *string
	EnableSubscriptionPartitioning            *bool
	EnableExpress                             *bool
	MaxMessageSizeInKilobytes                 *int64
}

// countDetails spells out a prefix, which the JavaScript SDK needs and encoding/xml cannot be asked for.
type countDetails struct {
	Namespace          string `xml:"xmlns:d2p1,attr"`
	Active             int32  `xml:"d2p1:ActiveMessageCount"`
	DeadLetter         int32  `xml:"d2p1:DeadLetterMessageCount"`
	Scheduled          int32  `xml:"d2p1:ScheduledMessageCount"`
	Transfer           int32  `xml:"d2p1:TransferMessageCount"`
	TransferDeadLetter int32  `xml:"d2p1:TransferDeadLetterMessageCount"`
}

// UnmarshalXML ignores the counts, which some SDKs send back in an update.
func (*countDetails) UnmarshalXML(d *xml.Decoder, _ xml.StartElement) error { return d.Skip() }

// check refuses what the admin client has no field for, and cannot be honoured.
func (d *description) check() error {
	switch {
	case d.AuthorizationRules != nil && len(d.AuthorizationRules.AuthorizationRule) > 0:
		return refuse(http.StatusBadRequest, "AuthorizationRules cannot be honoured: put the keys in the gateway's key file, with 'relbus key create --entity'")
	case d.IsAnonymousAccessible != nil && *d.IsAnonymousAccessible:
		return refuse(http.StatusBadRequest, "IsAnonymousAccessible cannot be honoured, as every client needs a key: make it false")
	case d.FilteringMessagesBeforePublishing != nil && *d.FilteringMessagesBeforePublishing:
		return refuse(http.StatusBadRequest, "FilteringMessagesBeforePublishing cannot be honoured, as a send that no subscription takes succeeds: make it false")
	}
	return nil
}

func (d *description) queue() admin.QueueProperties {
	return admin.QueueProperties{
		LockDuration:                        d.LockDuration,
		MaxSizeInMegabytes:                  d.MaxSizeInMegabytes,
		RequiresDuplicateDetection:          d.RequiresDuplicateDetection,
		RequiresSession:                     d.RequiresSession,
		DefaultMessageTimeToLive:            d.DefaultMessageTimeToLive,
		DeadLetteringOnMessageExpiration:    d.DeadLetteringOnMessageExpiration,
		DuplicateDetectionHistoryTimeWindow: d.DuplicateDetectionHistoryTimeWindow,
		MaxDeliveryCount:                    d.MaxDeliveryCount,
		EnableBatchedOperations:             d.EnableBatchedOperations,
		Status:                              d.Status,
		AutoDeleteOnIdle:                    d.AutoDeleteOnIdle,
		EnablePartitioning:                  d.EnablePartitioning,
		ForwardTo:                           forwardingName(d.ForwardTo),
		ForwardDeadLetteredMessagesTo:       forwardingName(d.ForwardDeadLetteredMessagesTo),
		UserMetadata:                        d.UserMetadata,
		MaxMessageSizeInKilobytes:           d.MaxMessageSizeInKilobytes,
	}
}

func describeQueue(host string, p admin.QueueProperties) *description {
	return &description{
		LockDuration:                        p.LockDuration,
		MaxSizeInMegabytes:                  p.MaxSizeInMegabytes,
		RequiresDuplicateDetection:          p.RequiresDuplicateDetection,
		RequiresSession:                     p.RequiresSession,
		DefaultMessageTimeToLive:            p.DefaultMessageTimeToLive,
		DeadLetteringOnMessageExpiration:    p.DeadLetteringOnMessageExpiration,
		DuplicateDetectionHistoryTimeWindow: p.DuplicateDetectionHistoryTimeWindow,
		MaxDeliveryCount:                    p.MaxDeliveryCount,
		EnableBatchedOperations:             p.EnableBatchedOperations,
		Status:                              p.Status,
		AutoDeleteOnIdle:                    p.AutoDeleteOnIdle,
		EnablePartitioning:                  p.EnablePartitioning,
		ForwardTo:                           forwardingURL(host, p.ForwardTo),
		ForwardDeadLetteredMessagesTo:       forwardingURL(host, p.ForwardDeadLetteredMessagesTo),
		UserMetadata:                        p.UserMetadata,
		MaxMessageSizeInKilobytes:           p.MaxMessageSizeInKilobytes,

		IsAnonymousAccessible: new(false), SupportOrdering: new(true), EnableExpress: new(false), EntityAvailabilityStatus: new(available),
	}
}

const available = "Available"

func (d *description) topic() admin.TopicProperties {
	return admin.TopicProperties{
		MaxSizeInMegabytes:                  d.MaxSizeInMegabytes,
		RequiresDuplicateDetection:          d.RequiresDuplicateDetection,
		DefaultMessageTimeToLive:            d.DefaultMessageTimeToLive,
		DuplicateDetectionHistoryTimeWindow: d.DuplicateDetectionHistoryTimeWindow,
		EnableBatchedOperations:             d.EnableBatchedOperations,
		Status:                              d.Status,
		AutoDeleteOnIdle:                    d.AutoDeleteOnIdle,
		EnablePartitioning:                  d.EnablePartitioning,
		SupportOrdering:                     d.SupportOrdering,
		UserMetadata:                        d.UserMetadata,
		MaxMessageSizeInKilobytes:           d.MaxMessageSizeInKilobytes,
	}
}

func describeTopic(p admin.TopicProperties) *description {
	return &description{
		MaxSizeInMegabytes:                  p.MaxSizeInMegabytes,
		RequiresDuplicateDetection:          p.RequiresDuplicateDetection,
		DefaultMessageTimeToLive:            p.DefaultMessageTimeToLive,
		DuplicateDetectionHistoryTimeWindow: p.DuplicateDetectionHistoryTimeWindow,
		EnableBatchedOperations:             p.EnableBatchedOperations,
		Status:                              p.Status,
		AutoDeleteOnIdle:                    p.AutoDeleteOnIdle,
		EnablePartitioning:                  p.EnablePartitioning,
		SupportOrdering:                     p.SupportOrdering,
		UserMetadata:                        p.UserMetadata,
		MaxMessageSizeInKilobytes:           p.MaxMessageSizeInKilobytes,

		IsAnonymousAccessible: new(false), FilteringMessagesBeforePublishing: new(false), EnableSubscriptionPartitioning: new(false),
		EnableExpress: new(false), EntityAvailabilityStatus: new(available),
	}
}

func (d *description) subscription() admin.SubscriptionProperties {
	return admin.SubscriptionProperties{
		LockDuration:                     d.LockDuration,
		RequiresSession:                  d.RequiresSession,
		DefaultMessageTimeToLive:         d.DefaultMessageTimeToLive,
		DeadLetteringOnMessageExpiration: d.DeadLetteringOnMessageExpiration,
		MaxDeliveryCount:                 d.MaxDeliveryCount,
		Status:                           d.Status,
		AutoDeleteOnIdle:                 d.AutoDeleteOnIdle,
		ForwardTo:                        forwardingName(d.ForwardTo),
		ForwardDeadLetteredMessagesTo:    forwardingName(d.ForwardDeadLetteredMessagesTo),
		EnableBatchedOperations:          d.EnableBatchedOperations,
		UserMetadata:                     d.UserMetadata,

		EnableDeadLetteringOnFilterEvaluationExceptions: d.DeadLetteringOnFilterEvaluationExceptions,
	}
}

func describeSubscription(host string, p admin.SubscriptionProperties) *description {
	return &description{
		LockDuration:                     p.LockDuration,
		RequiresSession:                  p.RequiresSession,
		DefaultMessageTimeToLive:         p.DefaultMessageTimeToLive,
		DeadLetteringOnMessageExpiration: p.DeadLetteringOnMessageExpiration,
		MaxDeliveryCount:                 p.MaxDeliveryCount,
		Status:                           p.Status,
		AutoDeleteOnIdle:                 p.AutoDeleteOnIdle,
		ForwardTo:                        forwardingURL(host, p.ForwardTo),
		ForwardDeadLetteredMessagesTo:    forwardingURL(host, p.ForwardDeadLetteredMessagesTo),
		EnableBatchedOperations:          p.EnableBatchedOperations,
		UserMetadata:                     p.UserMetadata,
		EntityAvailabilityStatus:         new(available),

		DeadLetteringOnFilterEvaluationExceptions: p.EnableDeadLetteringOnFilterEvaluationExceptions,
	}
}

func (d *description) withQueueCounts(p admin.QueueRuntimeProperties) *description {
	d.SizeInBytes, d.MessageCount = &p.SizeInBytes, &p.TotalMessageCount
	return d.withCounts(p.CreatedAt, p.UpdatedAt, p.AccessedAt, countDetails{
		Active: p.ActiveMessageCount, DeadLetter: p.DeadLetterMessageCount, Scheduled: p.ScheduledMessageCount,
		Transfer: p.TransferMessageCount, TransferDeadLetter: p.TransferDeadLetterMessageCount,
	})
}

func (d *description) withTopicCounts(p admin.TopicRuntimeProperties) *description {
	d.SizeInBytes, d.SubscriptionCount = &p.SizeInBytes, &p.SubscriptionCount
	d.SQLFilterCount, d.CorrelationFilterCount = &p.SQLFilterCount, &p.CorrelationFilterCount
	return d.withCounts(p.CreatedAt, p.UpdatedAt, p.AccessedAt, countDetails{Scheduled: p.ScheduledMessageCount})
}

func (d *description) withSubscriptionCounts(p admin.SubscriptionRuntimeProperties) *description {
	d.MessageCount = &p.TotalMessageCount
	return d.withCounts(p.CreatedAt, p.UpdatedAt, p.AccessedAt, countDetails{
		Active: p.ActiveMessageCount, DeadLetter: p.DeadLetterMessageCount,
		Transfer: p.TransferMessageCount, TransferDeadLetter: p.TransferDeadLetterMessageCount,
	})
}

func (d *description) withCounts(created, updated, accessed time.Time, counts countDetails) *description {
	counts.Namespace = "http://schemas.microsoft.com/netservices/2011/06/servicebus"
	d.CreatedAt, d.UpdatedAt, d.AccessedAt, d.CountDetails = new(timestamp(created)), new(timestamp(updated)), new(timestamp(accessed)), &counts
	return d
}

// forwardingName gives the entity that a name or a URL stands for, or nil for none. The admin client gets only this
// name, so that the entity whose rights were checked is the one that is forwarded to.
func forwardingName(target *string) *string {
	if target == nil || *target == "" {
		return nil
	}
	if u, err := url.Parse(*target); err == nil && u.Host != "" && strings.Trim(u.Path, "/") != "" {
		return new(strings.Trim(u.Path, "/"))
	}
	return target
}

// forwardingURL gives a target under the name by which the client knows the gateway.
func forwardingURL(host string, target *string) *string {
	name := forwardingName(target)
	if name == nil {
		return nil
	}
	return new((&url.URL{Scheme: "sb", Host: host, Path: "/" + *name}).String())
}
