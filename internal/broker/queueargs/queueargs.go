// Package queueargs holds the arguments with which relbus declares queues.
// A queueType is "classic", or else the queue is a quorum queue.
package queueargs

import "github.com/relbus/relbus/routing"

// deliveryLimit keeps RabbitMQ from acting on its own count, which a peek or a
// returned prefetch raises too. The documented -1 drops messages on 3.13.
const deliveryLimit = int64(1 << 30)

// Keeping is for a queue that never lets go of a message by itself.
func Keeping(queueType string) routing.Table {
	if queueType == "classic" {
		return routing.Table{"x-queue-type": "classic"}
	}
	return routing.Table{"x-queue-type": "quorum", "x-delivery-limit": deliveryLimit}
}

// DeadLettering is for a queue whose expired and rejected messages go to an exchange.
func DeadLettering(queueType, exchange string) routing.Table {
	arguments := Keeping(queueType)
	arguments["x-dead-letter-exchange"] = exchange
	if queueType != "classic" {
		// Without these two, a quorum queue forgets a message before its target has it.
		arguments["x-dead-letter-strategy"] = "at-least-once"
		arguments["x-overflow"] = "reject-publish"
	}
	return arguments
}

// Stream is for a journal. It keeps records for maxAge, such as "7D", or for ever if that is "".
func Stream(maxAge string) routing.Table {
	arguments := routing.Table{"x-queue-type": "stream", "x-stream-max-segment-size-bytes": int64(8 << 20)}
	if maxAge != "" {
		arguments["x-max-age"] = maxAge
	}
	return arguments
}

// Undelayed adds to the arguments of a helper queue that is looked through. From
// RabbitMQ 4.3 on a policy can hide each message that is given back, unless the queue's own delay is 0.
func Undelayed(arguments routing.Table) routing.Table {
	if arguments["x-queue-type"] == "quorum" {
		arguments["x-delayed-retry-min"] = int64(0)
	}
	return arguments
}
