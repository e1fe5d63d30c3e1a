package catalog

import (
	"fmt"
	"time"

	"github.com/relbus/relbus/filter"
	"github.com/relbus/relbus/internal/core/journal"
	"github.com/relbus/relbus/internal/format/typed"
	"github.com/relbus/relbus/mapping"
)

// Record is one entry of the settings stream: an entity's whole definition from
// a moment on. It is a stored format: see docs/formats.md before changing it.
type Record struct {
	Version int          `json:"v"`
	Kind    mapping.Kind `json:"kind"`
	Topic   string       `json:"topic,omitempty"`
	Name    string       `json:"name"`
	// At is a sequence number, so that it can be compared with a message's.
	At       int64          `json:"at"`
	Deleted  bool           `json:"deleted,omitempty"`
	Settings storedSettings `json:"settings,omitzero"`
	Rules    []storedRule   `json:"rules,omitempty"`
	// Unverified says that older bindings may be left, so receivers must run the rules.
	Unverified bool `json:"unverified,omitempty"`
}

// storedSettings converts to mapping.Settings, so a field added there must be given a name here.
type storedSettings struct {
	QueueType            mapping.QueueType `json:"-"`
	LockDuration         time.Duration     `json:"lockDuration,omitempty"`
	MaxDeliveryCount     int               `json:"maxDeliveryCount,omitempty"`
	TimeToLive           time.Duration     `json:"timeToLive,omitempty"`
	DropExpired          bool              `json:"dropExpired,omitempty"`
	DropOnRuleError      bool              `json:"dropOnRuleError,omitempty"`
	RequiresSession      bool              `json:"requiresSession,omitempty"`
	Partitions           int               `json:"partitions,omitempty"`
	DuplicateWindow      time.Duration     `json:"duplicateWindow,omitempty"`
	ForwardTo            string            `json:"forwardTo,omitempty"`
	ForwardDeadLettersTo string            `json:"forwardDeadLettersTo,omitempty"`
	CaptureUnrouted      bool              `json:"captureUnrouted,omitempty"`
	AutoDeleteOnIdle     time.Duration     `json:"autoDeleteOnIdle,omitempty"`
	MaxMessageSize       int               `json:"maxMessageSize,omitempty"`
	Status               mapping.Status    `json:"status,omitempty"`
	Metadata             map[string]string `json:"metadata,omitempty"`
}

type storedRule struct {
	Name string `json:"name"`
	Type string `json:"type"`
	// Text is the pattern or the SQL expression.
	Text   string                  `json:"text,omitempty"`
	Values []string                `json:"values,omitempty"`
	System map[filter.Field]string `json:"system,omitempty"`
	// Properties are a correlation's properties or the SQL parameters.
	Properties typed.Map     `json:"properties,omitempty"`
	Action     *storedAction `json:"action,omitempty"`
}

type storedAction struct {
	Text       string    `json:"text"`
	Parameters typed.Map `json:"parameters,omitempty"`
}

// NewRecord returns the record of a definition that holds from a sequence number on.
func NewRecord(d mapping.Definition, at int64) Record {
	r := Record{Version: journal.Version, Kind: d.Kind, Topic: d.Topic, Name: d.Name, At: at, Settings: storedSettings(d.Settings)}
	for _, rule := range d.Rules {
		r.Rules = append(r.Rules, storeRule(rule))
	}
	return r
}

// Tombstone returns the record of an entity's deletion.
func Tombstone(ref mapping.Ref, at int64) Record {
	r := NewRecord(mapping.Definition{Ref: ref}, at)
	r.Deleted = true
	return r
}

func (r Record) ref() mapping.Ref { return mapping.Ref{Kind: r.Kind, Topic: r.Topic, Name: r.Name} }

func (r Record) definition() (mapping.Definition, error) {
	d := mapping.Definition{Ref: r.ref(), Settings: mapping.Settings(r.Settings)}
	if r.Kind == mapping.KindSubscription {
		d.Rules = make([]filter.Rule, len(r.Rules))
	}
	for i := range d.Rules {
		var err error
		if d.Rules[i], err = r.Rules[i].rule(); err != nil {
			return d, err
		}
	}
	return d, nil
}

func storeRule(rule filter.Rule) storedRule {
	stored := storedRule{Name: rule.Name}
	switch f := rule.Filter.(type) {
	case filter.All:
		stored.Type = "all"
	case filter.None:
		stored.Type = "none"
	case filter.Values:
		stored.Type, stored.Values = "values", f
	case filter.Pattern:
		stored.Type, stored.Text = "pattern", string(f)
	case filter.Correlation:
		stored.Type, stored.System, stored.Properties = "correlation", f.System, f.Properties
	case filter.SQL:
		stored.Type, stored.Text, stored.Properties = "sql", f.Expression, f.Parameters
	}
	if rule.Action != nil {
		stored.Action = &storedAction{rule.Action.Expression, rule.Action.Parameters}
	}
	return stored
}

func (s storedRule) rule() (filter.Rule, error) {
	rule := filter.Rule{Name: s.Name}
	switch s.Type {
	case "all":
		rule.Filter = filter.All{}
	case "none":
		rule.Filter = filter.None{}
	case "values":
		rule.Filter = filter.Values(s.Values)
	case "pattern":
		rule.Filter = filter.Pattern(s.Text)
	case "correlation":
		rule.Filter = filter.Correlation{System: s.System, Properties: s.Properties}
	case "sql":
		rule.Filter = filter.SQL{Expression: s.Text, Parameters: s.Properties}
	default:
		return rule, fmt.Errorf("rule %q has the unknown type %q", s.Name, s.Type)
	}
	if s.Action != nil {
		rule.Action = &filter.Action{Expression: s.Action.Text, Parameters: s.Action.Parameters}
	}
	return rule, nil
}
