package manage

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
)

// field ties a setting to its place in a [mapping.Settings].
type field struct {
	view.Setting
	kinds []mapping.Kind
	// place is a pointer to a string, an int, a bool, a time.Duration or a map[string]string.
	place any
}

// fieldsOf lists the settings that a kind has, but for its status, in the order of a form.
func fieldsOf(kind mapping.Kind, s *mapping.Settings) []field {
	var (
		all       = []mapping.Kind{mapping.KindQueue, mapping.KindSubscription, mapping.KindTopic}
		receivers = []mapping.Kind{mapping.KindQueue, mapping.KindSubscription}
		senders   = []mapping.Kind{mapping.KindQueue, mapping.KindTopic}
	)
	type setting = view.Setting
	return slices.DeleteFunc([]field{
		{setting{Name: "lockDuration", Label: "Lock duration", Default: view.FormatDuration(mapping.DefaultLockDuration), Hint: "How long a receiver has. Up to 5m."}, receivers, &s.LockDuration},
		{setting{Name: "maxDeliveryCount", Label: "Max delivery count", Default: strconv.Itoa(mapping.DefaultMaxDeliveryCount), Hint: "Failed deliveries until it is dead-lettered."}, receivers, &s.MaxDeliveryCount},
		{setting{Name: "timeToLive", Label: "Time to live", Default: "no limit", Hint: "As in 90s, 12h or 7d."}, all, &s.TimeToLive},
		{setting{Name: "autoDeleteOnIdle", Label: "Delete when idle for", Default: "never", Hint: "Its messages go with it."}, all, &s.AutoDeleteOnIdle},
		{setting{Name: "duplicateWindow", Label: "Duplicate window", Default: "off", Hint: "A repeated message ID is ignored. Up to 7d."}, senders, &s.DuplicateWindow},
		{setting{Name: "maxMessageSize", Label: "Max message size", Default: "the broker's", Hint: "In bytes."}, senders, &s.MaxMessageSize},
		{setting{Name: "forwardTo", Label: "Forward to", Default: "nowhere", Hint: "A queue or topic that gets the messages."}, receivers, &s.ForwardTo},
		{setting{Name: "forwardDeadLettersTo", Label: "Forward dead letters to", Default: "nowhere", Hint: "A queue or topic."}, receivers, &s.ForwardDeadLettersTo},
		{setting{Name: "partitions", Label: "Partitions", Default: "none", Hint: "Keeps each partition key in order.", Fixed: true}, receivers, &s.Partitions},
		{setting{
			Name: "queueType", Label: "Queue type", Default: "default", Hint: "Quorum queues are replicated.", Fixed: true,
			Choices: []string{string(mapping.Quorum), string(mapping.Classic)},
		}, receivers, (*string)(&s.QueueType)},
		{setting{Name: "requiresSession", Label: "Sessions", Hint: "Messages are received by session, in order.", Fixed: true}, receivers, &s.RequiresSession},
		{setting{Name: "dropExpired", Label: "Drop expired messages", Hint: "If not, they are dead-lettered.", Fixed: true}, receivers, &s.DropExpired},
		{setting{Name: "dropOnRuleError", Label: "Drop when a rule fails", Hint: "If not, the message is dead-lettered."}, []mapping.Kind{mapping.KindSubscription}, &s.DropOnRuleError},
		{setting{Name: "captureUnrouted", Label: "Capture unrouted messages", Hint: "Keeps what no subscription takes."}, []mapping.Kind{mapping.KindTopic}, &s.CaptureUnrouted},
		{setting{Name: "metadata", Label: "Metadata", Default: "none", Hint: `Notes of your own, as in {"owner": "billing"}.`}, all, &s.Metadata},
	}, func(f field) bool { return !slices.Contains(f.kinds, kind) })
}

// Settings shows those that an entity of its kind has, but for its status.
func Settings(d mapping.Definition) []view.Setting {
	var settings []view.Setting
	for _, f := range fieldsOf(d.Kind, &d.Settings) {
		settings = append(settings, f.shown())
	}
	return settings
}

// WithSettings sets every setting from the text that values gives for its name. Empty text unsets it.
// The fixed ones are set only for an entity that is new.
func WithSettings(values func(name string) string, isNew bool) Edit {
	return func(d *mapping.Definition) error {
		var errs []error
		for _, f := range fieldsOf(d.Kind, &d.Settings) {
			if text := values(f.Name); text != f.shown().Value && (isNew || !f.Fixed) {
				if err := f.set(strings.TrimSpace(text)); err != nil {
					errs = append(errs, ops.Invalidf("%s: %w", f.Label, err))
				}
			}
		}
		return errors.Join(errs...)
	}
}

func (f field) shown() view.Setting {
	s := f.Setting
	s.Input = view.LineInput
	switch place := f.place.(type) {
	case *string:
		if s.Value = *place; s.Choices != nil {
			s.Input = view.ChoiceInput
		}
	case *int:
		if *place != 0 {
			s.Value = strconv.Itoa(*place)
		}
	case *time.Duration:
		if *place != 0 {
			s.Value = view.FormatDuration(*place)
		}
	case *bool:
		if s.Input, s.Default = view.SwitchInput, "off"; *place {
			s.Value = "true"
		}
	case *map[string]string:
		s.Input, s.Value = view.JSONInput, jsonOf(*place)
	}
	return s
}

func (f field) set(text string) (err error) {
	switch place := f.place.(type) {
	case *string:
		*place = text
	case *int:
		if *place, err = strconv.Atoi(text); text != "" && (err != nil || *place < 1) {
			return fmt.Errorf("%.40q is no whole number above zero", text)
		}
	case *time.Duration:
		if *place, err = view.ParseDuration(text); text != "" {
			return err
		}
	case *bool:
		if *place = text == "true"; text != "" && !*place {
			return fmt.Errorf("%.40q is not \"true\" or empty", text)
		}
	case *map[string]string:
		if *place = nil; text != "" && json.Unmarshal([]byte(text), place) != nil {
			return errors.New(`write a JSON object whose values are text, as in {"owner": "billing"}`)
		}
	}
	return nil
}

// jsonOf is empty for an empty map.
func jsonOf[M ~map[string]V, V any](m M) string {
	if len(m) == 0 {
		return ""
	}
	data, err := json.Marshal(m)
	if err != nil {
		return err.Error() // No form takes that back, so nothing is lost by it.
	}
	return string(data)
}
