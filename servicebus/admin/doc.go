// Package admin creates, reads, lists, changes and deletes queues, topics,
// subscriptions and rules, with the names and signatures of the Azure SDK's
// package azservicebus/admin. What it creates with default properties is exactly
// the documented layout, and it sees entities whoever declared them.
//
// # Properties
//
// Durations are ISO 8601, such as "PT5M", and "P10675199DT2H48M5.4775807S"
// means never. A nil property has its default, in an update too: so get the
// entity, change what you need, and pass all of it back. An update keeps the
// messages, and the settings that only [servicebus.Settings] has.
//
// # Errors
//
// Getting what does not exist returns nil, nil. A refusal is an
// [*azcore.ResponseError], whose StatusCode is one of these:
//
//	400  a name, property or rule is refused
//	401  the login, the virtual host or the operation is refused
//	404  the entity or rule does not exist
//	409  the entity or rule exists already
//
// Any other failure, such as a broker that cannot be reached, is a [*servicebus.Error].
//
// # The management API
//
// AMQP cannot list what a broker holds. So these need RabbitMQ's management API:
// listing entities, a topic's runtime properties, deleting a topic that has
// subscriptions, and reading or changing the rules of, or updating, a
// subscription that has no stored settings.
package admin
