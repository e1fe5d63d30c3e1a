package admin

import (
	"context"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"

	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/mapping"
)

const defaultPageSize = 100

// newPager lists once, for the first page, so that a caller who creates or
// deletes as it goes neither misses an item nor sees one twice. As with the Azure
// SDK, the last page is an empty one if no MaxPageSize is given.
func newPager[Item, Page any](
	maxPageSize int32,
	list func(context.Context) ([]Item, error),
	page func(context.Context, []Item) (Page, error),
) *runtime.Pager[Page] {
	size := defaultPageSize
	if maxPageSize > 0 {
		size = int(maxPageSize)
	}
	var (
		rest    []Item
		hasMore bool
	)
	return runtime.NewPager(runtime.PagingHandler[Page]{
		More: func(Page) bool { return hasMore },
		Fetcher: func(ctx context.Context, previous *Page) (next Page, err error) {
			if err = ctx.Err(); err == nil && previous == nil {
				rest, err = list(ctx)
			}
			if err != nil {
				return next, err
			}
			n := min(len(rest), size)
			if hasMore = len(rest) > n || n > 0 && maxPageSize <= 0; n == 0 {
				return page(ctx, nil)
			}
			items := rest[:n:n]
			rest = rest[n:]
			return page(ctx, items)
		},
	})
}

// newEntityPager pages through a scope. A bus connects at first use, so a page whose view asks nothing costs nothing.
func newEntityPager[Item, Page any](c *Client, s scope, maxPageSize int32, show view[Item], page func([]Item) Page) *runtime.Pager[Page] {
	r := request{ref: mapping.TopicRef(s.topic)}
	list := func(ctx context.Context) ([]catalog.Entity, error) {
		if listed := core.LoanOf(c).Listed; listed != nil {
			return listed, nil
		}
		return call(ctx, c, r, s.list)
	}
	return newPager(maxPageSize, list, func(ctx context.Context, entities []catalog.Entity) (Page, error) {
		if len(entities) == 0 {
			return page(nil), nil
		}
		return call(ctx, c, r, func(ctx context.Context, bus *core.Bus) (Page, error) {
			items, err := show(ctx, bus, entities)
			return page(items), err
		})
	})
}
