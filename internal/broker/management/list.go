package management

import (
	"context"
	"encoding/json"
	"maps"
	"net/url"
	"strconv"

	"github.com/relbus/relbus/routing"
)

// pageSize is the largest page that RabbitMQ serves.
const pageSize = 500

// List reads a listing of queues, exchanges, connections or channels. The query should name the columns that T needs.
// The broker heeds a filter by "name" only for a page, so if more match than a page holds, the others come too.
//
// It never reads page by page: the broker gathers and sorts the whole list for each, and pages shift when that changes.
func List[T any](ctx context.Context, c *Client, query url.Values, path ...string) (items []T, err error) {
	if query.Has("name") {
		var page struct {
			Items []T `json:"items"`
			Pages int `json:"page_count"`
		}
		paged := url.Values{"page": {"1"}, "page_size": {strconv.Itoa(pageSize)}}
		maps.Copy(paged, query)
		if err := c.Get(ctx, paged, &page, path...); err != nil || page.Pages <= 1 {
			return page.Items, err
		}
	}
	err = c.Get(ctx, query, &items, path...)
	return items, err
}

// Arguments is a field table as the API shows it, with int64 for whole numbers
// and float64 for the rest. It is nil if empty.
type Arguments routing.Table

// UnmarshalJSON also takes the [] that RabbitMQ writes for some empty tables.
func (a *Arguments) UnmarshalJSON(data []byte) error {
	var value any
	if err := decodeJSON(data, &value); err != nil {
		return err
	}
	*a = nil
	if table, ok := withNumbers(value).(map[string]any); ok && len(table) > 0 {
		*a = table
	}
	return nil
}

func withNumbers(value any) any {
	switch v := value.(type) {
	case json.Number:
		if whole, err := v.Int64(); err == nil {
			return whole
		}
		number, _ := v.Float64() // The broker holds nothing wider.
		return number
	case []any:
		for i := range v {
			v[i] = withNumbers(v[i])
		}
	case map[string]any:
		for key := range v {
			v[key] = withNumbers(v[key])
		}
	}
	return value
}
