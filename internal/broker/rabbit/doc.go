// Package rabbit implements the broker interface on RabbitMQ, with amqp091-go and
// the management API.
//
// The library's calls take no context, so two things make them interruptible.
// Writes go to a buffer that never blocks (see socket), which lets a publisher
// run on its own goroutine and wait only where it can also watch its context.
// Round trips run on a goroutine that the caller may stop waiting for (see await).
package rabbit
