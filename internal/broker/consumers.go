package broker

import "context"

// ConsumerLister is an [Inspector] that can also say who consumes. Both brokers' are.
type ConsumerLister interface {
	// Consumers lists those of some queues, in no order. On RabbitMQ the list can be some seconds old.
	Consumers(ctx context.Context, queues []string) ([]ConsumerInfo, error)
}

// ConsumerInfo is one consumer of a queue. A text that the broker does not give is empty.
type ConsumerInfo struct {
	Queue string
	// Connection is the name that the client gave to its connection.
	Connection    string
	User, Address string
	// Prefetch is 0 if there is no limit.
	Prefetch int
	// Standby says that it waits for its turn as the queue's single active consumer.
	Standby bool
}
