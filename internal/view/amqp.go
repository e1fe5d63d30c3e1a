package view

import (
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/format/jsonl"
	"github.com/relbus/relbus/internal/format/typed"
	"github.com/relbus/relbus/internal/wire"
)

// AMQP is what a message has beyond the fields of the service bus. It is the JSON of a [wire.Remainder].
type AMQP struct {
	Foreign bool `json:"foreign,omitempty"`
	detailsJSON
	TimestampProperties []string  `json:"timestampProperties,omitempty"`
	DecimalProperties   typed.Map `json:"decimalProperties,omitempty"`
	Sections            typed.Map `json:"sections,omitempty"`
}

func amqpOf(m *broker.Message) AMQP {
	r := wire.RemainderOf(m)
	d := r.Details
	j := AMQP{
		r.Foreign,
		detailsJSON{jsonl.Text(d.ContentEncoding), jsonl.Text(d.Type), jsonl.Text(d.AppID), jsonl.Text(d.UserID), d.Priority, nil},
		r.Timestamps, r.Decimals, r.Extras,
	}
	if !d.Timestamp.IsZero() {
		j.Timestamp = new(d.Timestamp.Unix())
	}
	return j
}

func (j AMQP) remainder() wire.Remainder {
	return wire.Remainder{Foreign: j.Foreign, Details: j.details(), Timestamps: j.TimestampProperties, Decimals: j.DecimalProperties, Extras: j.Sections}
}

// detailsJSON has the names that an export of dead letters has.
type detailsJSON struct {
	ContentEncoding jsonl.Text `json:"contentEncoding,omitempty"`
	Type            jsonl.Text `json:"type,omitempty"`
	AppID           jsonl.Text `json:"appId,omitempty"`
	UserID          jsonl.Text `json:"userId,omitempty"`
	Priority        uint8      `json:"priority,omitempty"`
	// Timestamp is in seconds since 1970.
	Timestamp *int64 `json:"timestamp,omitempty"`
}

func (j detailsJSON) details() broker.Details {
	d := broker.Details{
		ContentEncoding: string(j.ContentEncoding), Type: string(j.Type), AppID: string(j.AppID), UserID: string(j.UserID), Priority: j.Priority,
	}
	if j.Timestamp != nil {
		d.Timestamp = time.Unix(*j.Timestamp, 0).UTC()
	}
	return d
}
