package messagepages

import (
	"context"
	"net/url"
	"slices"
	"strconv"

	"github.com/relbus/relbus/internal/console/jobs"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/dlq"
	"github.com/relbus/relbus/internal/ops/messages"
	"github.com/relbus/relbus/internal/ops/selector"
	"github.com/relbus/relbus/internal/view"
)

const excerptBytes = 200

// listing is what a read of messages has found.
type listing struct {
	Query query
	Rows  []row
	// Next, Total and Warning are those of the [view.MessagePage].
	Next    string
	Total   int
	Warning string
	// Census is nil unless the query is by reason.
	Census *dlq.Census
}

type row struct {
	*view.Message
	Index   int
	Excerpt string
}

// Size is that of the body.
func (r row) Size() int { return len(*r.Body) }

// list is the work of reading a page.
func list(conn ops.Conn, q query, s *selector.Selector) jobs.Work {
	return func(ctx context.Context, progress ops.Progress) (result jobs.Result, err error) {
		l := &listing{Query: q}
		if q.IsDead() && q.ByReason {
			if l.Census, err = dlq.TakeCensus(ctx, conn, q.Ref, s, progress); err != nil {
				return jobs.Result{}, err
			}
			result.Bytes = l.Census.Bytes()
		}
		page, err := messages.List(ctx, conn, q.Ref, messages.Query{Part: q.Part, Selector: s, Progress: progress}, q.After)
		if err != nil {
			return jobs.Result{}, err
		}
		l.Next, l.Total, l.Warning = page.Next, page.Total, page.Warning
		for i, m := range page.Messages {
			l.Rows = append(l.Rows, row{m, i, m.Excerpt(excerptBytes)})
			result.Bytes += footprint(m)
		}
		result.Value = l
		return result, nil
	}
}

// footprint is about how much memory a message holds.
func footprint(m *view.Message) int {
	const fixed, perProperty = 1 << 10, 64
	bytes := fixed + len(*m.Body)
	for _, p := range slices.Concat(view.PropertiesOf(m.Properties), view.PropertiesOf(m.AMQP.Sections)) {
		bytes += perProperty + len(p.Name) + len(p.Text)
	}
	return bytes
}

// picked returns the rows that a form names, once each.
func (l *listing) picked(form url.Values) ([]row, error) {
	var picked []row
	for _, row := range l.Rows {
		if slices.Contains(form["row"], strconv.Itoa(row.Index)) {
			picked = append(picked, row)
		}
	}
	if len(picked) == 0 {
		return nil, ops.Invalidf("no %s is selected: go back, and tick at least one", l.Query.Noun())
	}
	return picked, nil
}
