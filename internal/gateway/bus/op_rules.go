package bus

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net/http"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"

	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/gateway/codec"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/servicebus/admin"
)

// The descriptors of a rule and its parts. Those of the filters have one digit fewer, as on Azure.
const (
	describedRule        uint64 = 0x13700000004
	describedNoAction    uint64 = 0x13700000005
	describedSQLAction   uint64 = 0x13700000006
	describedSQL         uint64 = 0x1370000006
	describedTrue        uint64 = 0x1370000007
	describedFalse       uint64 = 0x1370000008
	describedCorrelation uint64 = 0x1370000009

	// sqlLevel is the only compatibility level of Azure's SQL.
	sqlLevel int32 = 20
)

func addRule(ctx context.Context, c *call) (response, error) {
	name, description := c.text("rule-name"), arguments{entries: c.table("rule-description")}
	rule := admin.CreateRuleOptions{Name: &name}
	rule.Filter = filterFrom(&description)
	if action, _ := description.entries.Get("sql-rule-action").(codec.Map); action != nil {
		expression, _ := codec.Text(action.Get("expression"))
		rule.Action = &admin.SQLAction{Expression: expression}
	}
	client, ref, err := rulesClient(c)
	if err = cmp.Or(err, description.err); err == nil {
		_, err = client.CreateRule(ctx, ref.Topic, ref.Name, &rule)
	}
	return respond(), adminFault(err)
}

func removeRule(ctx context.Context, c *call) (response, error) {
	name := c.text("rule-name")
	client, ref, err := rulesClient(c)
	if err == nil {
		_, err = client.DeleteRule(ctx, ref.Topic, ref.Name, name, nil)
	}
	return respond(), adminFault(err)
}

func enumerateRules(ctx context.Context, c *call) (response, error) {
	client, ref, err := rulesClient(c)
	if err != nil {
		return response{}, err
	}
	all, err := client.NewListRulesPager(ref.Topic, ref.Name, &admin.ListRulesOptions{MaxPageSize: math.MaxInt32}).NextPage(ctx)
	rules, _ := page(&c.arguments, all.Rules)
	return respond(codec.Entry{Key: "rules", Value: convertAll(rules, func(rule admin.RuleProperties) any {
		return codec.Map{{Key: "rule-description", Value: describe(describedRule, describeFilter(rule.Filter), describeAction(rule.Action), rule.Name)}}
	})}), cmp.Or(c.err, adminFault(err))
}

// rulesClient returns an admin client, so that a rule is the same whichever protocol has made it.
func rulesClient(c *call) (*admin.Client, mapping.Ref, error) {
	ref, client := c.address.entity, new(admin.Client)
	if ref.Kind != mapping.KindSubscription || c.address.isDeadLetters {
		return nil, ref, codec.Errorf(codec.NotAllowed, "only a subscription has rules, and %q is none", c.address.path)
	}
	core.LoanOf(client).Bus = c.bus
	return client, ref, c.err
}

var adminConditions = map[int]buserr.Condition{
	http.StatusBadRequest:   buserr.ArgumentError,
	http.StatusUnauthorized: buserr.Unauthorized,
	http.StatusNotFound:     buserr.EntityNotFound,
	http.StatusConflict:     buserr.EntityAlreadyExists,
}

func adminFault(err error) error {
	refusal, ok := errors.AsType[*azcore.ResponseError](err)
	if !ok {
		return err
	}
	text, _ := runtime.Payload(refusal.RawResponse) // The admin client's body is in memory.
	return cmp.Or(adminConditions[refusal.StatusCode], buserr.InternalError).Mark(errors.New(string(text)))
}

// correlationNames are the keys of a correlation in a request, in the order of its fields in a reply.
var correlationNames = [...]string{"correlation-id", "message-id", "to", "reply-to", "label", "session-id", "reply-to-session-id", "content-type"}

func correlationFields(f *admin.CorrelationFilter) [len(correlationNames)]**string {
	return [...]**string{&f.CorrelationID, &f.MessageID, &f.To, &f.ReplyTo, &f.Subject, &f.SessionID, &f.ReplyToSessionID, &f.ContentType}
}

func filterFrom(description *arguments) admin.RuleFilter {
	if description.has("correlation-filter") {
		given, f := description.table("correlation-filter"), &admin.CorrelationFilter{}
		for i, field := range correlationFields(f) {
			if text, ok := codec.Text(given.Get(correlationNames[i])); ok {
				*field = &text
			}
		}
		properties, _ := given.Get("properties").(codec.Map)
		var err error
		if f.ApplicationProperties, _, err = propertiesToGo(properties); err != nil {
			description.err = argumentError("%v", err)
		}
		return f
	}
	switch expression, _ := codec.Text(description.table("sql-filter").Get("expression")); expression {
	case "1=1": // The SDKs send a true or a false filter as this SQL.
		return &admin.TrueFilter{}
	case "1=0":
		return &admin.FalseFilter{}
	default:
		return &admin.SQLFilter{Expression: expression}
	}
}

func describe(descriptor uint64, fields ...any) codec.Described {
	return codec.Described{Descriptor: descriptor, Value: fields}
}

func describeFilter(f admin.RuleFilter) codec.Described {
	switch f := f.(type) {
	case *admin.TrueFilter:
		return describe(describedTrue)
	case *admin.SQLFilter:
		return describe(describedSQL, f.Expression, sqlLevel)
	case *admin.PatternFilter: // Azure has no such filter, and a descriptor that an SDK does not know breaks its whole list.
		return describe(describedSQL, "sys.Label MATCHES '"+strings.ReplaceAll(f.Pattern, "'", "''")+"'", sqlLevel)
	case *admin.CorrelationFilter:
		var fields []any
		for _, field := range correlationFields(f) {
			fields = append(fields, idFromGo(nil, *field))
		}
		return describe(describedCorrelation, append(fields, fromGo(f.ApplicationProperties))...)
	default:
		return describe(describedFalse)
	}
}

func describeAction(action admin.RuleAction) codec.Described {
	if sql, ok := action.(*admin.SQLAction); ok {
		return describe(describedSQLAction, sql.Expression, sqlLevel)
	}
	return describe(describedNoAction)
}
