package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/format/jsonl"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/servicebus"
)

type sendFlags struct {
	file       string
	lines      bool
	properties []string
	ttl, delay span
	// template has the fields that the flags set on every message.
	template servicebus.Message
}

func (a *app) sendCommand() *cobra.Command {
	var f sendFlags
	cmd := &cobra.Command{
		Use:   "send QUEUE|TOPIC [BODY]",
		Short: "Send messages",
		Long: `Send one message, whose body is BODY, a file or stdin; or many, with --lines or --json.
What 'receive --json' and 'peek --json' print is recognized on stdin without --json.
A flag overrides the same field of a JSON line. Success means that the broker has confirmed every message.`,
		Example: `  relbus send orders '{"id": 7}' --subject order.created -p region=eu
  relbus send scans --file page.pdf --content-type application/pdf
  seq 1000 | relbus send jobs --lines
  echo '{"subject": "high", "body": "hello"}' | relbus send orders --json`,
		Args:              arguments(1, 2),
		ValidArgsFunction: a.completeEntity,
		RunE:              func(cmd *cobra.Command, args []string) error { return a.send(cmd.Context(), args[0], args[1:], &f) },
	}
	flags := cmd.Flags()
	flags.StringVarP(&f.file, "file", "f", "", "read this `FILE` instead of stdin")
	flags.BoolVar(&f.lines, "lines", false, "send each line that is not blank as a message")
	flags.BoolVar(&a.json, "json", false, "read JSON Lines, one message to a line")
	flags.StringArrayVarP(&f.properties, "property", "p", nil, "set a text property, as `NAME=VALUE`; may be repeated")
	flags.Var(&f.ttl, "ttl", "time to live")
	flags.Var(&f.delay, "delay", "hold the message back for so long")
	text := func(field **string, name, usage string) {
		flags.Func(name, usage, func(value string) error { *field = &value; return nil })
	}
	text(&f.template.Subject, "subject", "the `VALUE` that filtered subscriptions select by")
	text(&f.template.MessageID, "id", "the message's `ID` (default a new UUID)")
	text(&f.template.SessionID, "session", "the session's `ID`")
	text(&f.template.CorrelationID, "correlation-id", "the correlation `ID`")
	text(&f.template.ContentType, "content-type", "the body's media `TYPE`")
	text(&f.template.PartitionKey, "partition-key", "the `KEY` that picks a partition")
	cmd.MarkFlagsMutuallyExclusive("lines", "json")
	return cmd
}

func (a *app) send(ctx context.Context, path string, body []string, f *sendFlags) error {
	if len(body) > 0 && (f.file != "" || f.lines || a.json) {
		return usagef("BODY cannot be combined with --file, --lines or --json, which read a file or stdin")
	}
	if err := f.parseProperties(); err != nil {
		return err
	}
	// Before any input is read: the command that feeds it lets go of a message once that is.
	e, err := a.resolve(ctx, path)
	if err != nil {
		return err
	}
	if e.Kind == mapping.KindSubscription {
		return usagef("%v gets its messages from its topic: send to %q", e.Ref, e.Topic)
	}
	var messages iter.Seq2[core.Copy, error]
	if len(body) > 0 {
		messages = f.whole([]byte(body[0]), nil)
	} else {
		input, release, err := a.openInput(ctx, cmp.Or(f.file, "-"))
		if err != nil {
			return err
		}
		defer release()
		if err := jsonl.CheckFirst(input, func() error { return firstError(f.read(input, a.json)) }); err != nil {
			return fmt.Errorf("%w; nothing was sent", err)
		}
		messages = f.read(input, a.json)
	}
	sent, err := a.sendAll(ctx, e.Ref, messages)
	if err == nil || sent > 0 {
		a.printf("Sent %s to %s.\n", count(sent, "message"), e.Ref)
	}
	return err
}

func (f *sendFlags) parseProperties() error {
	f.template.ApplicationProperties = map[string]any{}
	for _, property := range f.properties {
		name, value, ok := strings.Cut(property, "=")
		if !ok || name == "" {
			return usagef("--property %q is not NAME=VALUE", property)
		}
		f.template.ApplicationProperties[name] = value
	}
	return nil
}

// encode applies the flags to m, and fails if it cannot be sent.
func (f *sendFlags) encode(m *outgoing) (core.Copy, error) {
	var j messageJSON
	fields := j.texts(&m.Message)
	for i, flag := range j.texts(&f.template) {
		*fields[i].field = cmp.Or(*flag.field, *fields[i].field)
	}
	// An AMQP 1.0 id that is not text is among the sections, where it would win over the flag.
	if f.template.MessageID != nil {
		delete(m.remainder.Extras, "messageId")
	}
	if f.template.CorrelationID != nil {
		delete(m.remainder.Extras, "correlationId")
	}
	if m.ApplicationProperties == nil {
		m.ApplicationProperties = map[string]any{}
	}
	maps.Copy(m.ApplicationProperties, f.template.ApplicationProperties)
	if f.ttl > 0 {
		m.TimeToLive = new(time.Duration(f.ttl))
	}
	if f.delay > 0 {
		m.ScheduledEnqueueTime = new(time.Now().Add(time.Duration(f.delay)))
	}
	encoded, err := m.remainder.Encode((*wire.Message)(&m.Message))
	if errors.Is(err, wire.ErrTooLarge) {
		err = fmt.Errorf("%w: the limits are %d MiB of body and %d KiB of properties", err, wire.MaxBodySize>>20, wire.MaxHeaderSize>>10)
	}
	return core.Copy{Message: encoded, Foreign: m.remainder.Foreign}, err
}

// read yields the messages of the input. An error comes last.
func (f *sendFlags) read(input io.Reader, isJSON bool) iter.Seq2[core.Copy, error] {
	if !isJSON && !f.lines {
		const signature = `{"format":"` + messageFormat + `"`
		buffered := bufio.NewReader(input)
		if start, _ := buffered.Peek(len(signature)); f.file != "" || string(start) != signature {
			body, err := io.ReadAll(io.LimitReader(buffered, wire.MaxBodySize+1))
			if len(body) == 0 && err == nil && f.file == "" {
				return func(func(core.Copy, error) bool) {} // The command before this one had nothing.
			}
			return f.whole(body, err)
		}
		input = buffered
	}
	return func(yield func(core.Copy, error) bool) {
		for line, err := range jsonl.Lines(input) {
			var m core.Copy
			if err == nil {
				m, err = f.parseLine(line)
			}
			if err != nil {
				yield(core.Copy{}, fmt.Errorf("line %d: %w", line.Number, err))
				return
			}
			if !yield(m, nil) {
				return
			}
		}
	}
}

func (f *sendFlags) parseLine(line jsonl.Line) (core.Copy, error) {
	if f.lines {
		return f.encode(&outgoing{Message: servicebus.Message{Body: line.Data}})
	}
	m, err := parseMessageLine(line)
	if err != nil {
		return core.Copy{}, err
	}
	return f.encode(m)
}

func (f *sendFlags) whole(body []byte, readErr error) iter.Seq2[core.Copy, error] {
	return func(yield func(core.Copy, error) bool) {
		m, err := f.encode(&outgoing{Message: servicebus.Message{Body: body}})
		yield(m, cmp.Or(readErr, err))
	}
}

func firstError[T any](all iter.Seq2[T, error]) error {
	for _, err := range all {
		if err != nil {
			return err
		}
	}
	return nil
}
