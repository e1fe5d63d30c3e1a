package doctor

import "slices"

// Report is the outcome of [Examine].
type Report struct {
	// Broker is the broker's address, without the password.
	Broker string  `json:"broker"`
	Checks []Check `json:"checks"`
	// Connected says that a client could log in.
	Connected bool `json:"-"`
}

// HasFindings reports whether any check failed or warns.
func (r Report) HasFindings() bool {
	return slices.ContainsFunc(r.Checks, func(c Check) bool { return c.Status == Failed || c.Status == Warning })
}
