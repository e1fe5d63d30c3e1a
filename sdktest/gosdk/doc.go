// Package gosdk tests the gateway's messaging with Azure's unmodified Go SDK, in memory and on RabbitMQ. What that
// SDK cannot do, such as transactions, is tested frame by frame. It is in a module of its own so that no user's build requires the SDK.
package gosdk
