package atom

import (
	"cmp"
	"context"
	"math"
	"net/http"

	"github.com/relbus/relbus/servicebus/admin"
)

// rules answers the requests for a subscription's rules.
type rules struct{ client *admin.Client }

func (s rules) list(ctx context.Context, r request) (feed, error) {
	all, err := s.client.NewListRulesPager(r.entity.Topic, r.entity.Name, &admin.ListRulesOptions{MaxPageSize: math.MaxInt32}).NextPage(ctx)
	listed, more := cut(all.Rules, r.page)
	var entries []entry
	for _, rule := range listed {
		entries = append(entries, ruleEntry(r, rule))
	}
	return newFeed(r, "Rules", entries, more), err
}

func (s rules) get(ctx context.Context, r request) (entry, error) {
	found, err := s.client.GetRule(ctx, r.entity.Topic, r.entity.Name, r.rule, nil)
	if err != nil {
		return entry{}, err
	} else if found == nil {
		return entry{}, refuse(http.StatusNotFound, "rule %.300q of %v was not found: check the names and their case", r.rule, r.entity)
	}
	return ruleEntry(r, found.RuleProperties), nil
}

func (s rules) put(ctx context.Context, r request) (entry, error) {
	if r.body.Rule == nil {
		return entry{}, refuse(http.StatusBadRequest, "the entry does not fit %.300q: put a RuleDescription", r.path)
	}
	rule, err := r.body.Rule.properties()
	if err != nil {
		return entry{}, err
	}
	rule.Name = cmp.Or(r.rule, rule.Name)
	if r.isUpdate {
		updated, err := s.client.UpdateRule(ctx, r.entity.Topic, r.entity.Name, rule)
		return ruleEntry(r, updated.RuleProperties), err
	}
	created, err := s.client.CreateRule(ctx, r.entity.Topic, r.entity.Name, &admin.CreateRuleOptions{Name: &rule.Name, Filter: rule.Filter, Action: rule.Action})
	return ruleEntry(r, created.RuleProperties), err
}

func (s rules) delete(ctx context.Context, r request) error {
	_, err := s.client.DeleteRule(ctx, r.entity.Topic, r.entity.Name, r.rule, nil)
	return err
}

func ruleEntry(r request, rule admin.RuleProperties) entry {
	return newEntry(r.host, pathOf(r.entity)+"/Rules/"+rule.Name, rule.Name, content{Rule: describeRule(rule)})
}
