package core

import (
	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/catalog"
)

// Handle is embedded in the public clients, so that relbus's other packages can
// reach their Bus and users cannot.
type Handle struct{ bus *Bus }

// NewHandle wraps a Bus.
func NewHandle(b *Bus) Handle { return Handle{b} }

func (h Handle) unwrap() *Bus { return h.bus }

// BusOf returns the Bus of a client that embeds a Handle.
func BusOf(client interface{ unwrap() *Bus }) *Bus { return client.unwrap() }

// Loan is what the gateway lends to an admin client, which otherwise dials and lists for each call.
type Loan struct {
	Bus *Bus
	// Listed, unless it is nil, is what the client's pagers list.
	Listed []catalog.Entity
}

// Borrower is embedded in the admin client, so that relbus's other packages can make it a Loan and users cannot.
type Borrower struct{ loan Loan }

func (b *Borrower) borrowed() *Loan { return &b.loan }

// LoanOf returns the Loan, to read or to set, of a client that embeds a Borrower.
func LoanOf(client interface{ borrowed() *Loan }) *Loan { return client.borrowed() }

// Condition selects messages.
type Condition func(*broker.Message) bool

// Sieve is embedded in a queue of dead letters, so that relbus's other packages can select by the whole AMQP message and users cannot.
type Sieve struct{ picks Condition }

func (s *Sieve) sieved() *Condition { return &s.picks }

// SieveOf returns the condition, to read or to set, of a queue that embeds a Sieve. Nil picks every message.
func SieveOf(queue interface{ sieved() *Condition }) *Condition {
	return queue.sieved()
}
