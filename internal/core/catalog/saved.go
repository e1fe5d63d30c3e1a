package catalog

import (
	"encoding/json"
	"time"

	"github.com/relbus/relbus/internal/core/journal"
)

// savedEntry is an entity in a checkpoint: its last record, and what earlier ones add
// to that. It is a stored format: see docs/formats.md before changing it.
type savedEntry struct {
	Record json.RawMessage `json:"record"`
	// Created is in Unix milliseconds.
	Created   int64 `json:"created"`
	Evaluates bool  `json:"evaluates,omitempty"`
	// FirstRules and LastRules are the sequence numbers from which a subscription's first and present rules have held.
	FirstRules int64 `json:"firstRules,omitempty"`
	LastRules  int64 `json:"lastRules,omitempty"`
}

func (e *Entry) save() savedEntry {
	saved := savedEntry{Record: e.record, Created: e.CreatedAt.UnixMilli(), Evaluates: e.Evaluates}
	if len(e.history) > 0 {
		saved.FirstRules, saved.LastRules = e.rulesSince, e.history[len(e.history)-1].since
	}
	return saved
}

func (s savedEntry) entry() (*Entry, error) {
	r, err := decodeRecord(s.Record)
	if err != nil {
		return nil, err
	}
	e := (*Entry)(nil).After(r)
	e.record, e.CreatedAt, e.Evaluates = s.Record, time.UnixMilli(s.Created).UTC(), e.Evaluates || s.Evaluates
	if len(e.history) > 0 && s.LastRules != 0 {
		e.rulesSince, e.history[0].since = s.FirstRules, s.LastRules
	}
	return e, nil
}

func decodeRecord(body []byte) (r Record, err error) {
	// A record of a later version may not fit; what does fit names its entity.
	if err = json.Unmarshal(body, &r); r.Version != journal.Version && r.Name != "" {
		err = nil
	}
	return r, err
}
