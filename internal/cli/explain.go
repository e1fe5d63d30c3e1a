package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/format/typed"
	"github.com/relbus/relbus/internal/view/explain"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
)

type explainFlags struct {
	fileFlags
	message        wire.Message
	texts, typedAs []string
}

type explainJSON struct {
	Reached  []entityJSON  `json:"reached"`
	Verdicts []verdictJSON `json:"verdicts"`
}

type verdictJSON struct {
	entityJSON
	Outcome   explain.Outcome       `json:"outcome"`
	Reason    string                `json:"reason"`
	Copies    int                   `json:"copies"`
	OnReceipt bool                  `json:"onReceipt"`
	Rules     []explain.RuleVerdict `json:"rules,omitempty"`
	Next      []verdictJSON         `json:"next,omitempty"`
}

func (a *app) explainCommand() *cobra.Command {
	var f explainFlags
	cmd := &cobra.Command{
		Use:   "explain QUEUE|TOPIC [FILE]",
		Short: "Show which subscriptions a message would reach, and why",
		Long: "Follow a message through the rules and forwarding of a FILE, with no broker, or else of the broker.\n" +
			"Nothing is sent.\n\n" + topologyFileHelp,
		Example: `  relbus explain orders --subject high
  relbus explain orders bus.yaml -p region=eu -P total=250 -P rush=true`,
		Args: arguments(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error { return a.explain(cmd.Context(), args[0], args[1:], &f) },
	}
	f.addFlags(cmd)
	flags := cmd.Flags()
	flags.StringArrayVarP(&f.texts, "property", "p", nil, "a text property, as `NAME=VALUE`; may be repeated")
	flags.StringArrayVarP(&f.typedAs, "typed-property", "P", nil, "a number, boolean or other property, as `NAME=JSON`; may be repeated")
	text := func(field **string, name, usage string) {
		flags.Func(name, usage, func(value string) error { *field = &value; return nil })
	}
	m := &f.message
	text(&m.Subject, "subject", "the `VALUE` that filtered subscriptions select by")
	text(&m.MessageID, "id", "the message's `ID`")
	text(&m.SessionID, "session", "the session's `ID`")
	text(&m.CorrelationID, "correlation-id", "the correlation `ID`")
	text(&m.ContentType, "content-type", "the body's media `TYPE`")
	text(&m.PartitionKey, "partition-key", "the `KEY` that picks a partition")
	text(&m.To, "to", "the message's To `ADDRESS`")
	text(&m.ReplyTo, "reply-to", "the `ADDRESS` for replies")
	text(&m.ReplyToSessionID, "reply-to-session", "the session `ID` for replies")
	a.jsonFlag(cmd)
	return cmd
}

func (f *explainFlags) encode() (broker.Message, error) {
	properties := map[string]any{}
	for i, property := range slices.Concat(f.texts, f.typedAs) {
		name, value, ok := strings.Cut(property, "=")
		if !ok || name == "" {
			return broker.Message{}, usagef("the property %q is not NAME=VALUE", property)
		}
		if properties[name] = value; i >= len(f.texts) {
			var parsed typed.Map
			if err := parsed.UnmarshalJSON([]byte(`{"v":` + value + `}`)); err != nil || len(parsed) != 1 {
				return broker.Message{}, usagef("--typed-property %q needs a JSON value, such as 7, 2.5 or true; for text use --property", property)
			}
			properties[name] = parsed["v"]
		}
	}
	f.message.ApplicationProperties = properties
	m, err := wire.Encode(&f.message)
	if err != nil {
		return m, usagef("%w", err)
	}
	m.Sequence = wire.NewSequencer().Next()
	return m, nil
}

func (a *app) explain(ctx context.Context, target string, file []string, f *explainFlags) error {
	m, err := f.encode()
	if err != nil {
		return err
	}
	definitions, layout, err := a.fileOrBroker(ctx, &f.fileFlags, file)
	if err != nil {
		return err
	}
	known := entrances(definitions)
	for _, ref := range readings(target) {
		if slices.Contains(known, ref) {
			target = ref.Name
			break
		}
	}
	result, err := explain.Message(definitions, layout, target, &m)
	if err != nil {
		return exitf(exitNotFound, "%w%s", err, didYouMean(target, known))
	}
	reached := result.Reached()
	if a.json {
		j := explainJSON{[]entityJSON{}, verdictsJSON(result)}
		for _, ref := range reached {
			j.Reached = append(j.Reached, entityOf(ref))
		}
		return a.printJSON(j)
	}
	t := newTable("ENTITY", "OUTCOME", "WHY")
	a.addVerdicts(t, result, "")
	t.print(a.stdout)
	a.printf("\nThe message reaches %s.\n", count(len(reached), "entity"))
	return nil
}

func (a *app) addVerdicts(t *table, verdicts []explain.Verdict, indent string) {
	for _, v := range verdicts {
		colour := yellow
		switch v.Outcome {
		case explain.Delivered, explain.Forwarded:
			colour = green
		case explain.Missed:
			colour = faint
		}
		why := v.Reason
		if v.Copies > 1 {
			why += "; it gets " + count(v.Copies, "message")
		}
		if v.OnReceipt {
			why += " [evaluated on receipt]"
		}
		if v.Ref.Kind == mapping.KindTopic {
			why = "the topic: " + why
		}
		t.add(indent+pathOf(v.Ref), a.stdout.paint(colour, v.Outcome), why)
		a.addVerdicts(t, v.Next, strings.Repeat(" ", len([]rune(indent)))+"→ ")
	}
}

func verdictsJSON(verdicts []explain.Verdict) []verdictJSON {
	var all []verdictJSON
	for _, v := range verdicts {
		all = append(all, verdictJSON{entityOf(v.Ref), v.Outcome, v.Reason, v.Copies, v.OnReceipt, v.Rules, verdictsJSON(v.Next)})
	}
	return all
}
