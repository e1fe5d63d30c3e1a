package management

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"strconv"

	"github.com/relbus/relbus/routing"
)

// pageSize is the largest page that RabbitMQ serves.
const pageSize = 500

// List reads every page of a listing that can be paged: queues, exchanges,
// connections or channels. The query should name the columns that T needs.
func List[T any](ctx context.Context, c *Client, query url.Values, path ...string) ([]T, error) {
	paged := url.Values{"page_size": {strconv.Itoa(pageSize)}, "sort": {"name"}}
	maps.Copy(paged, query)
	var items []T
	for number, total := 1, 0; ; number++ {
		var page struct {
			Items []T `json:"items"`
			Total int `json:"filtered_count"`
			Pages int `json:"page_count"`
		}
		paged.Set("page", strconv.Itoa(number))
		err := c.Get(ctx, paged, &page, path...)

		// Pages shift when the list changes, which would hide objects that
		// were there all along. Only a single request sees one moment.
		var status *StatusError
		outOfRange := errors.As(err, &status) && status.Status == http.StatusBadRequest
		if number > 1 && (outOfRange || err == nil && page.Total != total) {
			items = nil
			err = c.Get(ctx, query, &items, path...)
			return items, err
		}
		if err != nil {
			return nil, err
		}
		items, total = append(items, page.Items...), page.Total
		if number >= page.Pages {
			return items, nil
		}
	}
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
