package atom

import (
	"cmp"
	"encoding/xml"
	"net/http"
	"strings"

	"github.com/relbus/relbus/servicebus/admin"
)

// compatibilityLevel is the only one that Azure's SQL has.
const compatibilityLevel = 20

type ruleDescription struct {
	Instance  string `xml:"xmlns:i,attr"`
	Filter    *clause
	Action    *clause
	CreatedAt timestamp
	Name      string
}

// clause has the elements of every type of filter and action.
type clause struct {
	Type               typeName `xml:"type,attr"`
	SQLExpression      string   `xml:"SqlExpression,omitempty"`
	CompatibilityLevel int      `xml:",omitempty"`
	Parameters         *valueList

	CorrelationID    *string `xml:"CorrelationId"`
	MessageID        *string `xml:"MessageId"`
	To               *string
	ReplyTo          *string
	Label            *string
	SessionID        *string `xml:"SessionId"`
	ReplyToSessionID *string `xml:"ReplyToSessionId"`
	ContentType      *string
	Properties       *valueList
}

// typeName is XML Schema's attribute "type". It is read under any prefix, and written under "i", which JavaScript's SDK needs.
type typeName string

func (t typeName) MarshalXMLAttr(xml.Name) (xml.Attr, error) {
	return xml.Attr{Name: xml.Name{Local: "i:type"}, Value: string(t)}, nil
}

// local is the name without the prefix of its schema.
func (t typeName) local() string { return string(t[strings.IndexByte(string(t), ':')+1:]) }

func (d *ruleDescription) properties() (admin.RuleProperties, error) {
	filter, filterErr := d.Filter.filter()
	action, actionErr := d.Action.action()
	return admin.RuleProperties{Name: d.Name, Filter: filter, Action: action}, cmp.Or(filterErr, actionErr)
}

func (c *clause) filter() (admin.RuleFilter, error) {
	if c == nil {
		return nil, nil
	}
	switch c.Type.local() {
	case "TrueFilter":
		return &admin.TrueFilter{}, nil
	case "FalseFilter":
		return &admin.FalseFilter{}, nil
	case "SqlFilter":
		parameters, err := c.Parameters.values()
		return &admin.SQLFilter{Expression: c.SQLExpression, Parameters: parameters}, err
	case "CorrelationFilter":
		properties, err := c.Properties.values()
		return &admin.CorrelationFilter{
			CorrelationID: c.CorrelationID, MessageID: c.MessageID, To: c.To, ReplyTo: c.ReplyTo, Subject: c.Label,
			SessionID: c.SessionID, ReplyToSessionID: c.ReplyToSessionID, ContentType: c.ContentType, ApplicationProperties: properties,
		}, err
	}
	return nil, refuse(http.StatusBadRequest, "the filter's type %.60q is unknown: use SqlFilter, CorrelationFilter, TrueFilter or FalseFilter", c.Type)
}

func (c *clause) action() (admin.RuleAction, error) {
	switch {
	case c == nil, c.Type.local() == "EmptyRuleAction", c.Type == "" && c.SQLExpression == "":
		return nil, nil
	case c.Type.local() == "SqlRuleAction":
		parameters, err := c.Parameters.values()
		return &admin.SQLAction{Expression: c.SQLExpression, Parameters: parameters}, err
	}
	return nil, refuse(http.StatusBadRequest, "the action's type %.60q is unknown: use SqlRuleAction or EmptyRuleAction", c.Type)
}

func describeRule(rule admin.RuleProperties) *ruleDescription {
	d := &ruleDescription{Instance: instanceSchema, Name: rule.Name, Filter: describeFilter(rule.Filter), Action: &clause{Type: "EmptyRuleAction"}}
	if action, ok := rule.Action.(*admin.SQLAction); ok {
		d.Action = sqlClause("SqlRuleAction", action.Expression, action.Parameters)
	}
	return d
}

func describeFilter(filter admin.RuleFilter) *clause {
	switch f := filter.(type) {
	case *admin.TrueFilter:
		return sqlClause("TrueFilter", "1=1", nil)
	case *admin.SQLFilter:
		return sqlClause("SqlFilter", f.Expression, f.Parameters)
	case *admin.CorrelationFilter:
		return &clause{
			Type: "CorrelationFilter", CorrelationID: f.CorrelationID, MessageID: f.MessageID, To: f.To, ReplyTo: f.ReplyTo, Label: f.Subject,
			SessionID: f.SessionID, ReplyToSessionID: f.ReplyToSessionID, ContentType: f.ContentType, Properties: listOf(f.ApplicationProperties),
		}
	case *admin.PatternFilter:
		// Azure has no such filter, and a type that an SDK does not know breaks its whole list of rules.
		// This is not valid SQL, so an update that sends it back is refused, and the rule stays as it is.
		return sqlClause("SqlFilter", "sys.Label MATCHES '"+strings.ReplaceAll(f.Pattern, "'", "''")+"'", nil)
	default:
		return sqlClause("FalseFilter", "1=0", nil)
	}
}

func sqlClause(name typeName, expression string, parameters map[string]any) *clause {
	return &clause{Type: name, SQLExpression: expression, CompatibilityLevel: compatibilityLevel, Parameters: listOf(parameters)}
}
