package view

import "github.com/relbus/relbus/mapping"

// Setting is one of an entity's settings, as a form shows it.
type Setting struct {
	// Name is its key in a topology file.
	Name, Label, Hint string
	// Value is empty if it is unset, and then Default applies. A switch that is on is "true".
	Value, Default string
	Input          Input
	// Choices are the values of a [ChoiceInput].
	Choices []string
	// Fixed says that it cannot change once the entity exists.
	Fixed bool
}

// Input is the way in which a setting is entered.
type Input string

// The inputs.
const (
	LineInput   Input = "line"
	JSONInput   Input = "json"
	SwitchInput Input = "switch"
	ChoiceInput Input = "choice"
)

// Preview is what a change to one entity would do.
type Preview struct {
	// Step has no Action if nothing would change.
	Step
	// Effects say in sentences what that means for messages and clients.
	Effects []string
	// Version stands for the entity as it was previewed. It is empty for one that is to be created.
	Version string
}

// Deletion is what would go with an entity.
type Deletion struct {
	// Rows has the entity and then, for a topic, its subscriptions.
	Rows []DeletionRow
	// Total is the sum of the rows. Doubt says why some of its figures are unknown, if any are.
	Total DeletionRow
	Doubt string
}

// DeletionRow is what one entity holds.
type DeletionRow struct {
	Ref mapping.Ref
	// Messages includes the locked, deferred, scheduled and expired ones.
	Messages, DeadLetters, Consumers Figure
	SessionStates                    int
}

// Consumer is a client that takes an entity's messages. A text that the broker does not give is empty.
type Consumer struct {
	// Connection is the name that the client gave to its connection.
	Connection, User, Address string
	// Of is what it reads: "messages", "dead letters", or "sessions" for the client that keeps those.
	Of string
	// Count is the number of its consumers, as one for each partition, and Prefetch the messages that they may hold together.
	Count, Prefetch int
	// Standby says that another client has the turn for each of them.
	Standby bool
}
