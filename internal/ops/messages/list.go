package messages

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
)

// maxPageBytes cuts a page of large messages short. A page has at least one.
const maxPageBytes = 32 << 20

// List returns as many of the selected messages as the selector's Limit, which is 1 to [MaxPeek]: the first ones, or those
// after an earlier page's Next. Scheduled messages come soonest first, and others as they lie. It looks as [Search] does.
func List(ctx context.Context, conn ops.Conn, ref mapping.Ref, q Query, after string) (view.MessagePage, error) {
	p := &page{limit: q.Selector.Most()}
	if p.limit < 1 || p.limit > MaxPeek {
		return view.MessagePage{}, ops.Invalidf("a page has 1 to %d messages, not %d", MaxPeek, p.limit)
	}
	var err error
	if p.after, err = parsePlace(after); err != nil {
		return view.MessagePage{}, err
	}
	// One more than the page shows whether another follows. The soonest can lie anywhere.
	enough := int(p.after.major) + p.limit + 1
	if q.Part == Scheduled {
		enough = 0
	}
	q.Selector = q.Selector.WithLimit(enough)
	var met int64
	found, err := Search(ctx, conn, ref, q, func(m Message) error {
		if met++; q.Part == Scheduled {
			p.add(scheduleOf(m), m)
		} else {
			p.add(place{major: met}, m)
		}
		return nil
	})
	if err != nil && !errors.Is(err, ErrTooDeep) {
		return view.MessagePage{}, err
	}
	shown := p.view()
	if shown.Total = found; err != nil || found == enough && enough > 0 {
		shown.Total = -1
	}
	if shown.Warning = q.Selector.Warning(); err != nil {
		shown.Warning = err.Error()
	}
	return shown, nil
}

// place orders the messages of a list. The zero value is before them all.
type place struct{ major, minor int64 }

func parsePlace(text string) (p place, err error) {
	if text == "" {
		return p, nil
	}
	major, minor, _ := strings.Cut(text, ".")
	if p.major, err = strconv.ParseInt(major, 10, 48); err == nil {
		p.minor, err = strconv.ParseInt(minor, 10, 64)
	}
	if err != nil || p.major < 0 {
		return p, ops.Invalidf("%.40q leads to no page: start from the first", text)
	}
	return p, nil
}

func (p place) String() string { return fmt.Sprintf("%d.%d", p.major, p.minor) }

func (p place) compare(other place) int {
	return cmp.Or(cmp.Compare(p.major, other.major), cmp.Compare(p.minor, other.minor))
}

// page keeps the first messages after a place, of any number that come in any order. It does no I/O.
type page struct {
	after place
	limit int

	kept  []placed
	bytes int
	// cut is the first place whose message was dropped, or nil.
	cut *place
}

type placed struct {
	place
	message Message
}

func (p *page) add(at place, m Message) {
	if at.compare(p.after) <= 0 || p.cut != nil && at.compare(*p.cut) >= 0 {
		return
	}
	p.kept, p.bytes = append(p.kept, placed{at, m}), p.bytes+wire.Size(m.Raw())
	if len(p.kept) >= 2*p.limit || p.bytes >= 2*maxPageBytes {
		p.trim()
	}
}

func (p *page) trim() {
	slices.SortFunc(p.kept, func(a, b placed) int { return a.compare(b.place) })
	for last := len(p.kept) - 1; last >= p.limit || last > 0 && p.bytes > maxPageBytes; last-- {
		p.cut, p.bytes = new(p.kept[last].place), p.bytes-wire.Size(p.kept[last].message.Raw())
		p.kept = slices.Delete(p.kept, last, last+1)
	}
}

func (p *page) view() view.MessagePage {
	p.trim()
	shown := view.MessagePage{Messages: make([]*view.Message, len(p.kept))}
	for i, kept := range p.kept {
		shown.Messages[i] = kept.message.View()
	}
	if p.cut != nil {
		shown.Next = p.kept[len(p.kept)-1].String()
	}
	return shown
}
