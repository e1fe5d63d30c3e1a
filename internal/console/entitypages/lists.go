package entitypages

import (
	"cmp"
	"net/url"
	"strconv"

	"github.com/relbus/relbus/internal/console/shell"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/watch"
	"github.com/relbus/relbus/mapping"
)

const (
	mostOnOverview = 10
	pageSize       = 50
)

// listPages show many entities.
type listPages struct{ parts }

func (p listPages) overview(r *shell.Request) (shell.Response, error) {
	data := struct {
		watch.State
		Tiles   []choice
		Urgent  []watch.Row
		Needing int
	}{State: p.state(r)}
	if data.Survey != nil {
		rows, err := data.Find(watch.Query{Concern: watch.AnyConcern})
		if err != nil {
			return nil, err
		}
		data.Urgent, data.Needing = rows[:min(len(rows), mostOnOverview)], len(rows)
		data.Tiles = listing{State: data.State}.Concerns()[1:]
	}
	return shell.Page{Title: "Overview", Section: shell.SectionOverview, Body: p.templates.With("overview.html", data)}, nil
}

func (p listPages) entities(r *shell.Request) (shell.Response, error) {
	l := listing{State: p.state(r), Query: watch.Query{
		Text: r.Form.Get("q"), Kind: mapping.Kind(r.Form.Get("kind")), Topic: r.Form.Get("in"), Concern: watch.Concern(r.Form.Get("concern")), Sort: r.Form.Get("sort"),
	}}
	number, err := strconv.Atoi(cmp.Or(r.Form.Get("page"), "1"))
	if err != nil || number < 1 {
		return nil, ops.Invalidf("%.40q is not the number of a page", r.Form.Get("page"))
	}
	if l.Survey != nil {
		rows, err := l.Find(l.Query)
		if err != nil {
			return nil, err
		}
		l.cut(rows, number)
	}
	return shell.Page{Title: "Entities", Section: shell.SectionEntities, Body: p.templates.With("entities.html", l)}, nil
}

// listing is one page of the entities that a query selects.
type listing struct {
	watch.State
	Query watch.Query
	Shown []watch.Row
	// First and Last count from 1, among all that were Found.
	First, Last, Found int
	Previous, Next     string
}

// cut takes a page of rows, or the last one if the list has shrunk.
func (l *listing) cut(rows []watch.Row, number int) {
	number = min(number, max(len(rows)-1, 0)/pageSize+1)
	l.First, l.Last, l.Found = (number-1)*pageSize+1, min(number*pageSize, len(rows)), len(rows)
	l.Shown = rows[l.First-1 : l.Last]
	if number > 1 {
		l.Previous = l.With("page", strconv.Itoa(number-1))
	}
	if l.Last < len(rows) {
		l.Next = l.With("page", strconv.Itoa(number+1))
	}
}

// Without has the query's fields, but for one.
func (l listing) Without(name string) url.Values {
	fields, q := url.Values{}, l.Query
	for field, value := range map[string]string{"q": q.Text, "kind": string(q.Kind), "in": q.Topic, "concern": string(q.Concern), "sort": q.Sort} {
		if value != "" && field != name {
			fields.Set(field, value)
		}
	}
	return fields
}

// With is the address of the listing with one field changed.
func (l listing) With(name, value string) string {
	fields := l.Without(name)
	if value != "" {
		fields.Set(name, value)
	}
	return (&url.URL{Path: shell.SectionEntities, RawQuery: fields.Encode()}).String()
}

// choice is a link that narrows or orders the listing.
type choice struct {
	Label, Value, URL string
	Count             int
	Current           bool
}

func (l listing) choices(name string, all ...choice) []choice {
	for i := range all {
		all[i].URL, all[i].Current = l.With(name, all[i].Value), all[i].Value == l.Without("").Get(name)
	}
	return all
}

// Kinds has a choice for all kinds, and one for each.
func (l listing) Kinds() []choice {
	of := func(label string, kind mapping.Kind) choice {
		return choice{Label: label, Value: string(kind), Count: l.Survey.Kinds[kind]}
	}
	return l.choices("kind", choice{Label: "All", Count: len(l.Rows)}, of("Queues", mapping.KindQueue), of("Topics", mapping.KindTopic), of("Subscriptions", mapping.KindSubscription))
}

// Concerns has a choice for any state, and one for each concern.
func (l listing) Concerns() []choice {
	of := func(label string, c watch.Concern) choice {
		return choice{Label: label, Value: string(c), Count: l.Concerned[c]}
	}
	return l.choices("concern", choice{Label: "Any state"},
		of("Broken", watch.Broken), of("No consumer", watch.Unattended), of("Dead letters", watch.DeadLetters), of("Backlog", watch.Backlog))
}

// Columns has a choice of order for each figure.
func (l listing) Columns() []choice {
	return l.choices("sort", choice{Label: "Active", Value: "active"}, choice{Label: "Locked", Value: "locked"}, choice{Label: "Dead", Value: "dead"},
		choice{Label: "Scheduled", Value: "scheduled"}, choice{Label: "Deferred", Value: "deferred"}, choice{Label: "Consumers", Value: "consumers"})
}
