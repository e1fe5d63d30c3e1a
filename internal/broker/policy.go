package broker

import "github.com/relbus/relbus/routing"

// Policy is a set of arguments that an operator lays over the queues whose names match.
type Policy struct {
	Name string
	// Pattern is a Perl regular expression, which package regexp may not be able to compile.
	Pattern string
	// ApplyTo is "all", "queues", "classic_queues", "quorum_queues", "streams" or "exchanges".
	ApplyTo  string
	Priority int
	// Operator marks an operator policy. A queue is under at most one policy of each kind.
	Operator bool
	// Definition has the keys without "x-", and whole numbers as int64.
	Definition routing.Table
}

// QueuePolicy is a queue with the policies that the broker has put it under.
type QueuePolicy struct {
	// Queue has its arguments as Inspector.Layout shows them.
	routing.Queue
	// Policy and OperatorPolicy are names, or "" if there is none.
	Policy, OperatorPolicy string
	// Definition is what the two say together.
	Definition routing.Table
}
