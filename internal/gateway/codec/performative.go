package codec

import "fmt"

// The fields of these types are the standard's, in its order. Those that relbus only passes on have the type any.

// Open begins a connection.
type Open struct {
	ContainerID, Hostname string
	MaxFrameSize          uint32
	ChannelMax            uint16
	// IdleTimeout is in milliseconds.
	IdleTimeout                                        uint32
	OutgoingLocales, IncomingLocales, Offered, Desired any
	Properties                                         Map
}

func (p *Open) layout() (uint64, []any) {
	return 0x10, []any{
		&p.ContainerID, &p.Hostname, &p.MaxFrameSize, &p.ChannelMax, &p.IdleTimeout,
		&p.OutgoingLocales, &p.IncomingLocales, &p.Offered, &p.Desired, &p.Properties,
	}
}

// Begin begins a session.
type Begin struct {
	RemoteChannel                                             *uint16
	NextOutgoingID, IncomingWindow, OutgoingWindow, HandleMax uint32
	Offered, Desired                                          any
	Properties                                                Map
}

func (p *Begin) layout() (uint64, []any) {
	return 0x11, []any{&p.RemoteChannel, &p.NextOutgoingID, &p.IncomingWindow, &p.OutgoingWindow, &p.HandleMax, &p.Offered, &p.Desired, &p.Properties}
}

// The values of [Attach.SenderSettleMode].
const (
	SendUnsettled uint8 = iota
	SendSettled
	SendMixed
)

// Attach begins a link.
type Attach struct {
	Name                                 string
	Handle                               uint32
	IsReceiver                           bool
	SenderSettleMode, ReceiverSettleMode uint8
	Source                               *Source
	// Target is a *Target or a *Coordinator.
	Target               Composite
	Unsettled            Map
	IncompleteUnsettled  bool
	InitialDeliveryCount *uint32
	MaxMessageSize       uint64
	Offered, Desired     any
	Properties           Map
}

func (p *Attach) layout() (uint64, []any) {
	return 0x12, []any{
		&p.Name, &p.Handle, &p.IsReceiver, &p.SenderSettleMode, &p.ReceiverSettleMode, &p.Source, &p.Target,
		&p.Unsettled, &p.IncompleteUnsettled, &p.InitialDeliveryCount, &p.MaxMessageSize, &p.Offered, &p.Desired, &p.Properties,
	}
}

// Flow gives the windows of a session and, with a handle, the credit of a link.
type Flow struct {
	NextIncomingID                                 *uint32
	IncomingWindow, NextOutgoingID, OutgoingWindow uint32
	Handle, DeliveryCount, LinkCredit, Available   *uint32
	Drain, Echo                                    bool
	Properties                                     Map
}

func (p *Flow) layout() (uint64, []any) {
	return 0x13, []any{
		&p.NextIncomingID, &p.IncomingWindow, &p.NextOutgoingID, &p.OutgoingWindow,
		&p.Handle, &p.DeliveryCount, &p.LinkCredit, &p.Available, &p.Drain, &p.Echo, &p.Properties,
	}
}

// Transfer carries a message, or with More a part of one.
type Transfer struct {
	Handle                     uint32
	DeliveryID                 *uint32
	DeliveryTag                []byte
	MessageFormat              uint32
	Settled, More              bool
	ReceiverSettleMode         *uint8
	State                      Composite
	Resume, Aborted, Batchable bool
}

func (p *Transfer) layout() (uint64, []any) {
	return 0x14, []any{
		&p.Handle, &p.DeliveryID, &p.DeliveryTag, &p.MessageFormat, &p.Settled, &p.More,
		&p.ReceiverSettleMode, &p.State, &p.Resume, &p.Aborted, &p.Batchable,
	}
}

// Disposition gives the state of a range of deliveries.
type Disposition struct {
	IsReceiver bool
	First      uint32
	Last       *uint32
	Settled    bool
	State      Composite
	Batchable  bool
}

func (p *Disposition) layout() (uint64, []any) {
	return 0x15, []any{&p.IsReceiver, &p.First, &p.Last, &p.Settled, &p.State, &p.Batchable}
}

// Detach ends a link.
type Detach struct {
	Handle uint32
	Closed bool
	Error  *Error
}

func (p *Detach) layout() (uint64, []any) { return 0x16, []any{&p.Handle, &p.Closed, &p.Error} }

// End ends a session.
type End struct{ Error *Error }

func (p *End) layout() (uint64, []any) { return 0x17, []any{&p.Error} }

// Close ends a connection.
type Close struct{ Error *Error }

func (p *Close) layout() (uint64, []any) { return 0x18, []any{&p.Error} }

// Error says why something has failed or ended.
type Error struct {
	Condition   Symbol
	Description string
	Info        Map
}

// Errorf makes an Error.
func Errorf(condition Symbol, format string, args ...any) *Error {
	return &Error{Condition: condition, Description: fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return string(e.Condition) + ": " + e.Description }

func (e *Error) layout() (uint64, []any) { return 0x1d, []any{&e.Condition, &e.Description, &e.Info} }

// The standard's conditions that relbus gives.
const (
	ConnectionForced      Symbol = "amqp:connection:forced"
	DecodeError           Symbol = "amqp:decode-error"
	DetachForced          Symbol = "amqp:link:detach-forced"
	FramingError          Symbol = "amqp:connection:framing-error"
	IllegalState          Symbol = "amqp:illegal-state"
	InternalError         Symbol = "amqp:internal-error"
	MessageSizeExceeded   Symbol = "amqp:link:message-size-exceeded"
	NotAllowed            Symbol = "amqp:not-allowed"
	NotFound              Symbol = "amqp:not-found"
	NotImplemented        Symbol = "amqp:not-implemented"
	ResourceLimitExceeded Symbol = "amqp:resource-limit-exceeded"
	TransactionRollback   Symbol = "amqp:transaction:rollback"
	TransactionUnknown    Symbol = "amqp:transaction:unknown-id"
	TransferLimitExceeded Symbol = "amqp:link:transfer-limit-exceeded"
	UnauthorizedAccess    Symbol = "amqp:unauthorized-access"
)

// Source is where a link's messages come from.
type Source struct {
	Address                                string
	Durable, ExpiryPolicy, Timeout         any
	Dynamic                                bool
	NodeProperties, DistributionMode       any
	Filter                                 Map
	DefaultOutcome, Outcomes, Capabilities any
}

func (p *Source) layout() (uint64, []any) {
	return 0x28, []any{
		&p.Address, &p.Durable, &p.ExpiryPolicy, &p.Timeout, &p.Dynamic, &p.NodeProperties,
		&p.DistributionMode, &p.Filter, &p.DefaultOutcome, &p.Outcomes, &p.Capabilities,
	}
}

// Target is where a link's messages go.
type Target struct {
	Address                        string
	Durable, ExpiryPolicy, Timeout any
	Dynamic                        bool
	NodeProperties, Capabilities   any
}

func (p *Target) layout() (uint64, []any) {
	return 0x29, []any{&p.Address, &p.Durable, &p.ExpiryPolicy, &p.Timeout, &p.Dynamic, &p.NodeProperties, &p.Capabilities}
}

// SASLMechanisms is the server's offer.
type SASLMechanisms struct{ Mechanisms any }

func (p *SASLMechanisms) layout() (uint64, []any) { return 0x40, []any{&p.Mechanisms} }

// SASLInit is the client's choice.
type SASLInit struct {
	Mechanism Symbol
	Response  []byte
	Hostname  string
}

func (p *SASLInit) layout() (uint64, []any) {
	return 0x41, []any{&p.Mechanism, &p.Response, &p.Hostname}
}

// SASLOutcome has the code 0 for success, and 1 for wrong credentials.
type SASLOutcome struct {
	Code uint8
	Data []byte
}

func (p *SASLOutcome) layout() (uint64, []any) { return 0x44, []any{&p.Code, &p.Data} }
