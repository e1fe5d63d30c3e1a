package codec

// Received is the state of a delivery that has no outcome yet.
type Received struct {
	Section uint32
	Offset  uint64
}

func (s *Received) layout() (uint64, []any) { return 0x23, []any{&s.Section, &s.Offset} }

// Accepted is the outcome of a delivery that was dealt with.
type Accepted struct{}

func (*Accepted) layout() (uint64, []any) { return 0x24, nil }

// Rejected is the outcome of a delivery that is refused.
type Rejected struct{ Error *Error }

func (s *Rejected) layout() (uint64, []any) { return 0x25, []any{&s.Error} }

// Released is the outcome of a delivery that was not acted on.
type Released struct{}

func (*Released) layout() (uint64, []any) { return 0x26, nil }

// Modified is the outcome of a delivery that goes back changed.
type Modified struct {
	DeliveryFailed, UndeliverableHere bool
	Annotations                       Map
}

func (s *Modified) layout() (uint64, []any) {
	return 0x27, []any{&s.DeliveryFailed, &s.UndeliverableHere, &s.Annotations}
}

// Coordinator is the target of a link that declares and discharges transactions.
type Coordinator struct{ Capabilities any }

func (s *Coordinator) layout() (uint64, []any) { return 0x30, []any{&s.Capabilities} }

// Declare asks for a transaction.
type Declare struct{ GlobalID any }

func (s *Declare) layout() (uint64, []any) { return 0x31, []any{&s.GlobalID} }

// Discharge commits a transaction or, with Fail, rolls it back.
type Discharge struct {
	ID   []byte
	Fail bool
}

func (s *Discharge) layout() (uint64, []any) { return 0x32, []any{&s.ID, &s.Fail} }

// Declared is the outcome of a [Declare].
type Declared struct{ ID []byte }

func (s *Declared) layout() (uint64, []any) { return 0x33, []any{&s.ID} }

// TransactionalState is the state of a delivery whose outcome holds only if a transaction commits.
type TransactionalState struct {
	ID      []byte
	Outcome Composite
}

func (s *TransactionalState) layout() (uint64, []any) { return 0x34, []any{&s.ID, &s.Outcome} }
