package core

import "github.com/relbus/relbus/internal/core/catalog"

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
