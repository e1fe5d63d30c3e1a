package integration_test

import (
	"fmt"
	"slices"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/servicebus"
)

// chaosFeature is something that a run must be seen to do.
type chaosFeature string

const (
	featureScheduled    chaosFeature = "scheduled, and handled when due"
	featureCancelled    chaosFeature = "cancelled before they were due"
	featureRetried      chaosFeature = "retried after a delay"
	featureDeferred     chaosFeature = "deferred, and fetched by number"
	featureDeduplicated chaosFeature = "deduplicated"
	featureRedriven     chaosFeature = "dead-lettered and redriven"
	featureValue        chaosFeature = "selected by value"
	featureSQL          chaosFeature = "selected by a SQL rule"
	featureForwarded    chaosFeature = "forwarded by a binding"
	featureRelayed      chaosFeature = "relayed past a SQL rule"
	featurePartitioned  chaosFeature = "partitioned"
	featureAnswered     chaosFeature = "answered"
	featureSessions     chaosFeature = "handled in sessions"
)

var chaosFeatures = []chaosFeature{
	featureScheduled, featureCancelled, featureRetried, featureDeferred, featureDeduplicated, featureRedriven,
	featureValue, featureSQL, featureForwarded, featureRelayed, featurePartitioned, featureAnswered, featureSessions,
}

// chaosInbox is a queue or subscription that messages are owed to.
type chaosInbox struct {
	entity servicebus.Entity
	// forwarder is the subscription that feeds it, if it is not sent to directly.
	forwarder servicebus.Entity
	// selects says which of its target's messages it is to get. Nil is all.
	selects func(n int64) bool
	// feature is counted for each message that it completes.
	feature chaosFeature
	// isExclusive says that one connection at a time moves its messages.
	isExclusive bool
}

// chaosInboxes is the topology. Message n has the subject chaosSubject(n) and the properties n and rest, which is n%4.
// The broker narrows the two SQL rules, and passes a rest of 2, which neither names, on to both.
var chaosInboxes = []chaosInbox{
	// A stored setting makes every client depend on the settings stream as well.
	{entity: servicebus.Queue{Name: "jobs", Settings: servicebus.Settings{MaxDeliveryCount: 5}}},
	{entity: servicebus.Queue{Name: "classic", Settings: servicebus.Settings{QueueType: mapping.Classic}}},
	{entity: servicebus.Queue{Name: "once", Settings: servicebus.Settings{DuplicateWindow: chaosDuplicateWindow}}},
	{entity: servicebus.Subscription{Topic: "events", Name: "all"}},
	{
		entity:  servicebus.FilteredSubscription{Topic: "events", Name: "value", Value: "rest0"},
		selects: func(n int64) bool { return n%4 == 0 }, feature: featureValue,
	},
	{
		entity:  servicebus.FilteredSubscription{Topic: "events", Name: "sql", Rules: chaosRule("rest IN (0, 1) AND n % 3 = 0")},
		selects: func(n int64) bool { return n%4 <= 1 && n%3 == 0 }, feature: featureSQL,
	},
	{
		entity:  servicebus.FilteredSubscription{Topic: "events", Name: "keyed", Value: "rest1", Settings: servicebus.Settings{Partitions: 2}},
		selects: func(n int64) bool { return n%4 == 1 }, feature: featurePartitioned, isExclusive: true,
	},
	{
		entity:    servicebus.Queue{Name: "forwarded"},
		forwarder: servicebus.FilteredSubscription{Topic: "events", Name: "forward", Value: "rest2", Settings: servicebus.Settings{ForwardTo: "forwarded"}},
		selects:   func(n int64) bool { return n%4 == 2 }, feature: featureForwarded,
	},
	{
		entity: servicebus.Queue{Name: "relayed"},
		forwarder: servicebus.FilteredSubscription{
			Topic: "events", Name: "relay", Rules: chaosRule("rest = 3 AND n % 3 <> 0"), Settings: servicebus.Settings{ForwardTo: "relayed"},
		},
		selects: func(n int64) bool { return n%4 == 3 && n%3 != 0 }, feature: featureRelayed, isExclusive: true,
	},
}

func chaosSubject(n int64) string { return fmt.Sprint("rest", n%4) }

func chaosRule(expression string) []filter.Rule {
	return []filter.Rule{{Filter: filter.SQL{Expression: expression}}}
}

// chaosInboxNames lists the inboxes, but for those given.
func chaosInboxNames(except ...string) (names []string) {
	for _, inbox := range chaosInboxes {
		if !slices.Contains(except, inbox.name()) {
			names = append(names, inbox.name())
		}
	}
	return names
}

func (job chaosJob) inboxes() []chaosInbox {
	return slices.DeleteFunc(slices.Clone(chaosInboxes), func(i chaosInbox) bool { return !slices.Contains(job.Inboxes, i.name()) })
}

// targets groups the inboxes by the queue or topic that is sent to.
func (job chaosJob) targets() map[string][]chaosInbox {
	targets := map[string][]chaosInbox{}
	for _, inbox := range job.inboxes() {
		targets[inbox.target()] = append(targets[inbox.target()], inbox)
	}
	return targets
}

// name is "queue" or "topic/subscription".
func (i chaosInbox) name() string {
	d := i.entity.Definition()
	if d.Kind == mapping.KindSubscription {
		return d.Topic + "/" + d.Name
	}
	return d.Name
}

// entities has those that its messages pass through, in that order.
func (i chaosInbox) entities() servicebus.Topology {
	if i.forwarder != nil {
		return servicebus.Topology{i.forwarder, i.entity}
	}
	return servicebus.Topology{i.entity}
}

// target is what to send to, in order to reach it.
func (i chaosInbox) target() string { return i.entities()[0].Definition().Exchange() }

func (i chaosInbox) settings() servicebus.Settings { return i.entity.Definition().Settings }

func (i chaosInbox) takes(n int64) bool { return i.selects == nil || i.selects(n) }

func (i chaosInbox) newReceiver(client *servicebus.Client) (*servicebus.Receiver, error) {
	d := i.entity.Definition()
	if d.Kind == mapping.KindSubscription { // So that the run has receivers that wait for their acks, and ones that do not.
		return client.NewReceiverForSubscription(d.Topic, d.Name, withoutWaiting)
	}
	return client.NewReceiverForQueue(d.Name, nil)
}

func (i chaosInbox) newProcessor(client *servicebus.Client, handler servicebus.Handler, options *servicebus.ProcessorOptions) (*servicebus.Processor, error) {
	d := i.entity.Definition()
	if d.Kind == mapping.KindSubscription {
		return client.NewProcessorForSubscription(d.Topic, d.Name, handler, options)
	}
	return client.NewProcessorForQueue(d.Name, handler, options)
}

func chaosTopology(inboxes []chaosInbox) (topology servicebus.Topology) {
	for _, inbox := range inboxes {
		topology = append(topology, inbox.entities()...)
	}
	return topology
}
