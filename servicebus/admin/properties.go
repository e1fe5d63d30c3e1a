package admin

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/relbus/relbus/internal/format/iso8601"
	"github.com/relbus/relbus/mapping"
)

const (
	defaultDuplicateWindow = 10 * time.Minute
	maxMessageKilobytes    = 16 << 10
)

// properties has every property of the three kinds of entity, most of which are a queue's.
type properties struct {
	QueueProperties
	supportOrdering       *bool
	deadLetterOnRuleError *bool
}

// note is a property with no effect, kept in Settings.Metadata unless it has
// its default. The keys and the texts are a stored format.
type note[T comparable] struct {
	key      string
	fallback T
	parse    func(string) (T, error)
}

var (
	userMetadata      = note[string]{"UserMetadata", "", parseText}
	maxSize           = note[int32]{"MaxSizeInMegabytes", 1024, parseInt32}
	partitioning      = note[bool]{"EnablePartitioning", false, strconv.ParseBool}
	batchedOperations = note[bool]{"EnableBatchedOperations", true, strconv.ParseBool}
	ordering          = note[bool]{"SupportOrdering", true, strconv.ParseBool}
	// forwardURL and deadForwardURL are the targets of forwarding as they were given, if not as names.
	forwardURL     = note[string]{"ForwardTo", "", parseText}
	deadForwardURL = note[string]{"ForwardDeadLetteredMessagesTo", "", parseText}
	// unusedWindow is the duplicate window while detection is off.
	unusedWindow = note[string]{"DuplicateDetectionHistoryTimeWindow", iso8601.Format(defaultDuplicateWindow), parseText}
)

func parseText(text string) (string, error) { return text, nil }

func parseInt32(text string) (int32, error) {
	n, err := strconv.ParseInt(text, 10, 32)
	return int32(n), err
}

func (n note[T]) read(metadata map[string]string) T {
	if text, ok := metadata[n.key]; ok {
		if value, err := n.parse(text); err == nil {
			return value
		}
	}
	return n.fallback
}

func (n note[T]) write(metadata map[string]string, value *T) {
	if value == nil || *value == n.fallback {
		delete(metadata, n.key)
	} else {
		metadata[n.key] = fmt.Sprint(*value)
	}
}

// propertiesOf fills in the defaults. Like the service, it leaves an empty text nil.
func propertiesOf(s mapping.Settings) properties {
	window := unusedWindow.read(s.Metadata)
	if s.DuplicateWindow > 0 {
		window = iso8601.Format(s.DuplicateWindow)
	}
	return properties{
		QueueProperties: QueueProperties{
			LockDuration:                        new(iso8601.Format(cmp.Or(s.LockDuration, mapping.DefaultLockDuration))),
			MaxSizeInMegabytes:                  new(maxSize.read(s.Metadata)),
			RequiresDuplicateDetection:          new(s.DuplicateWindow > 0),
			RequiresSession:                     new(s.RequiresSession),
			DefaultMessageTimeToLive:            new(iso8601.Format(cmp.Or(s.TimeToLive, iso8601.Never))),
			DeadLetteringOnMessageExpiration:    new(!s.DropExpired),
			DuplicateDetectionHistoryTimeWindow: &window,
			MaxDeliveryCount:                    new(clamp(cmp.Or(s.MaxDeliveryCount, mapping.DefaultMaxDeliveryCount))),
			EnableBatchedOperations:             new(batchedOperations.read(s.Metadata)),
			Status:                              new(cmp.Or(EntityStatus(s.Status), EntityStatusActive)),
			AutoDeleteOnIdle:                    new(iso8601.Format(cmp.Or(s.AutoDeleteOnIdle, iso8601.Never))),
			EnablePartitioning:                  new(partitioning.read(s.Metadata)),
			ForwardTo:                           readTarget(s.ForwardTo, forwardURL.read(s.Metadata)),
			ForwardDeadLetteredMessagesTo:       readTarget(s.ForwardDeadLettersTo, deadForwardURL.read(s.Metadata)),
			UserMetadata:                        orNil(userMetadata.read(s.Metadata)),
			MaxMessageSizeInKilobytes:           new(kilobytes(s.MaxMessageSize)),
		},
		supportOrdering:       new(ordering.read(s.Metadata)),
		deadLetterOnRuleError: new(!s.DropOnRuleError),
	}
}

func kilobytes(maxMessageSize int) int64 {
	return cmp.Or((int64(maxMessageSize)+1023)>>10, maxMessageKilobytes)
}

// update is applyTo as an edit of a definition.
func (p properties) update(d *mapping.Definition) (err error) {
	if d.Settings, err = p.applyTo(d.Settings); err != nil {
		return invalid(err)
	}
	return nil
}

// applyTo returns the settings that p asks for. Those that no property stands for stay as they are in s.
func (p properties) applyTo(s mapping.Settings) (mapping.Settings, error) {
	s.Metadata = maps.Collect(maps.All(s.Metadata))
	userMetadata.write(s.Metadata, p.UserMetadata)
	maxSize.write(s.Metadata, p.MaxSizeInMegabytes)
	partitioning.write(s.Metadata, p.EnablePartitioning)
	batchedOperations.write(s.Metadata, p.EnableBatchedOperations)
	ordering.write(s.Metadata, p.supportOrdering)

	s.MaxDeliveryCount = int(orZero(p.MaxDeliveryCount))
	s.RequiresSession = orZero(p.RequiresSession)
	s.DropOnRuleError = p.deadLetterOnRuleError != nil && !*p.deadLetterOnRuleError
	s.ForwardTo = writeTarget(s.Metadata, forwardURL, orZero(p.ForwardTo))
	s.ForwardDeadLettersTo = writeTarget(s.Metadata, deadForwardURL, orZero(p.ForwardDeadLetteredMessagesTo))
	// Nil means false in Azure and true here. Leaving it be agrees with both, as it cannot change.
	if p.DeadLetteringOnMessageExpiration != nil {
		s.DropExpired = !*p.DeadLetteringOnMessageExpiration
	}

	err := errors.Join(
		setDuration(&s.LockDuration, "LockDuration", p.LockDuration, mapping.DefaultLockDuration),
		setDuration(&s.TimeToLive, "DefaultMessageTimeToLive", p.DefaultMessageTimeToLive, iso8601.Never),
		setDuration(&s.AutoDeleteOnIdle, "AutoDeleteOnIdle", p.AutoDeleteOnIdle, iso8601.Never),
		checkPositive("MaxDeliveryCount", p.MaxDeliveryCount),
		checkPositive("MaxSizeInMegabytes", p.MaxSizeInMegabytes),
		p.setDuplicateWindow(&s),
		p.setMaxMessageSize(&s),
		p.setStatus(&s),
	)
	if len(p.AuthorizationRules) > 0 {
		err = errors.Join(err, errors.New("AuthorizationRules cannot be honoured: remove them, and give RabbitMQ's users their permissions"))
	}
	return s, err
}

// setDuration leaves the setting zero for its default.
func setDuration(setting *time.Duration, name string, text *string, fallback time.Duration) error {
	*setting = 0
	if text == nil {
		return nil
	}
	switch d, err := iso8601.Parse(*text); {
	case err != nil:
		return fmt.Errorf("%s: %w", name, err)
	case d <= 0:
		return fmt.Errorf("%s is %.40q: make it longer than zero, or leave it nil", name, *text)
	case d != fallback:
		*setting = d
	}
	return nil
}

func checkPositive[T int32 | int64](name string, value *T) error {
	if value != nil && *value < 1 {
		return fmt.Errorf("%s is %d: make it at least 1, or leave it nil", name, *value)
	}
	return nil
}

func (p properties) setDuplicateWindow(s *mapping.Settings) error {
	if p.RequiresDuplicateDetection == nil && s.DuplicateWindow > 0 {
		return errors.New("RequiresDuplicateDetection is on, and an update that leaves it nil would switch it off: set it to true or false")
	}
	var window time.Duration
	if err := setDuration(&window, unusedWindow.key, p.DuplicateDetectionHistoryTimeWindow, defaultDuplicateWindow); err != nil {
		return err
	}
	window = cmp.Or(window, defaultDuplicateWindow)
	if orZero(p.RequiresDuplicateDetection) {
		s.DuplicateWindow = window
		unusedWindow.write(s.Metadata, nil)
	} else {
		s.DuplicateWindow = 0
		unusedWindow.write(s.Metadata, new(iso8601.Format(window)))
	}
	return nil
}

func (p properties) setMaxMessageSize(s *mapping.Settings) error {
	const name = "MaxMessageSizeInKilobytes"
	switch size := p.MaxMessageSizeInKilobytes; {
	case size != nil && *size == kilobytes(s.MaxMessageSize): // A limit in bytes survives being read in kilobytes.
	case size == nil || *size == maxMessageKilobytes:
		s.MaxMessageSize = 0
	case *size > maxMessageKilobytes:
		return fmt.Errorf("%s is %d, but a message is limited to %d: lower it, or leave it nil", name, *size, maxMessageKilobytes)
	default:
		s.MaxMessageSize = int(*size) << 10
	}
	return checkPositive(name, p.MaxMessageSizeInKilobytes)
}

func (p properties) setStatus(s *mapping.Settings) error {
	switch status := cmp.Or(orZero(p.Status), EntityStatusActive); status {
	case EntityStatusActive:
		s.Status = mapping.Active
	case EntityStatusDisabled, EntityStatusSendDisabled, EntityStatusReceiveDisabled:
		s.Status = mapping.Status(status)
	default:
		return fmt.Errorf("the Status %.40q is unknown: use one of the EntityStatus constants", status)
	}
	return nil
}

// writeTarget returns the entity that a forwarding target names, and notes the target if it is a URL.
func writeTarget(metadata map[string]string, asURL note[string], target string) string {
	name := entityPath(target)
	if asURL.write(metadata, nil); name != target {
		asURL.write(metadata, &target)
	}
	return name
}

// readTarget gives a target in the form in which it was given, unless it has been changed by other means since.
func readTarget(name, asURL string) *string {
	if name != "" && entityPath(asURL) == name {
		return &asURL
	}
	return orNil(name)
}

// entityPath gives the entity that a forwarding target names, which may be as a URL.
func entityPath(target string) string {
	if u, err := url.Parse(target); err == nil && u.Scheme != "" && u.Host != "" {
		return cmp.Or(strings.Trim(u.Path, "/"), u.Host)
	}
	return target
}
