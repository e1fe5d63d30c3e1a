package messagepages

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/relbus/relbus/internal/console/shell"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/messages"
	"github.com/relbus/relbus/internal/ops/selector"
	"github.com/relbus/relbus/internal/view"
)

const countTimeout = 2 * time.Second

// browsePages lists messages and dead letters, and shows one.
type browsePages struct{ env }

func (p browsePages) register() {
	for _, path := range []string{shell.TabMessages, shell.TabDead} {
		p.site.Read(path, p.showList)
		p.site.Look(path, p.readList)
	}
	p.site.Read(pathMessage, p.showMessage)
	p.site.Look(pathMessage, p.readMessage)
	p.site.Read(pathBody, p.downloadBody)
}

// locate reads the entity and the query in the address.
func locate(r *shell.Request) (catalog.Entity, query, error) {
	e, err := r.Entity()
	if err != nil {
		return e, query{}, err
	}
	q, err := queryOf(e.Ref, r.Form)
	if r.URL.Path == shell.TabDead {
		q.Part = messages.Dead
	}
	return e, q, err
}

type listPage struct {
	Query   query
	Read    reading
	Listing *listing
	// Parts are the entity's other lists, and Counts how many each has.
	Parts  []query
	Counts map[messages.Part]view.Figure
	// Invalid is what is wrong with the search.
	Invalid error
	// Previous and Next are the addresses of those pages, or "". A GET shows the one, and a POST reads the other.
	Previous, Next string
}

func (p browsePages) showList(r *shell.Request) (shell.Response, error) {
	e, q, err := locate(r)
	if err != nil {
		return nil, err
	}
	data := listPage{Query: q, Read: p.reads.findFor(r, e.Ref, q.Link()), Previous: p.reads.link(q.Previous)}
	if r.Header.Get(shell.LiveHeader) == "" {
		data.Counts = p.count(r, e)
	}
	_, data.Invalid = q.selector()
	for _, part := range messages.PartsOf(e.Kind) {
		if part != messages.Dead && !q.IsDead() {
			data.Parts = append(data.Parts, query{Ref: e.Ref, Part: part})
		}
	}
	if data.Listing, _ = data.Read.Value.(*listing); data.Listing != nil && data.Listing.Next != "" {
		next := q.First()
		next.After, next.Skipped, next.Previous = data.Listing.Next, q.Skipped+len(data.Listing.Rows), data.Read.ID
		data.Next = next.Link()
	}
	title := "Messages"
	if q.IsDead() {
		title = "Dead letters"
	}
	return shell.Page{Title: title, Entity: &e, Tab: q.tab(), Body: p.templates.With("list.html", data)}, nil
}

// count leaves the figures unknown if the broker is slow to give them or fails to: the page is of use without.
func (p browsePages) count(r *shell.Request, e catalog.Entity) map[messages.Part]view.Figure {
	ctx, cancel := context.WithTimeout(r.Context(), countTimeout)
	defer cancel()
	counts, _ := messages.Counts(ctx, p.site.Conn, e)
	return counts
}

func (p browsePages) readList(r *shell.Request) (shell.Response, error) {
	_, q, err := locate(r)
	if err != nil {
		return nil, err
	}
	s, err := q.selector()
	if err != nil {
		return shell.Redirect(q.Link()), nil //nolint:nilerr // The list says what is wrong, beside the search.
	}
	return p.reads.start(q.Ref, q.Link(), list(p.site.Conn, q, s))
}

type messagePage struct {
	Query    query
	Sequence int64
	// Link is the page's address without its read.
	Link string
	Read reading
	// Row is nil until the message has been read, and if it was not found. Earlier and Later are its neighbours in the list.
	Row, Earlier, Later *row
	// List leads back to the list that the message was read with, if there was one.
	List string
}

func locateMessage(r *shell.Request) (catalog.Entity, messagePage, error) {
	e, q, err := locate(r)
	if err != nil {
		return e, messagePage{}, err
	}
	sequence, err := strconv.ParseInt(r.Form.Get("sequence"), 10, 64)
	if err != nil {
		return e, messagePage{}, ops.Invalidf("the address has no sequence number of a message")
	}
	link := shell.URL(pathMessage, e.Ref, "state", q.Part, "sequence", sequence)
	return e, messagePage{Query: query{Ref: e.Ref, Part: q.Part}, Sequence: sequence, Link: link}, nil
}

func (p browsePages) showMessage(r *shell.Request) (shell.Response, error) {
	e, data, err := locateMessage(r)
	if err != nil {
		return nil, err
	}
	data.Read = p.reads.find(r, e.Ref)
	if l, ok := data.Read.Value.(*listing); ok && l.Query.Part == data.Query.Part {
		// Another client's messages can share a number, so the row counts too.
		wanted := cmp.Or(r.Form.Get("row"), "0")
		if i := slices.IndexFunc(l.Rows, func(row row) bool { return row.SequenceNumber == data.Sequence && strconv.Itoa(row.Index) == wanted }); i >= 0 {
			data.Row, data.Earlier, data.Later = &l.Rows[i], at(l.Rows, i-1), at(l.Rows, i+1)
		}
	}
	if isOfList := data.Read.Link != data.Link; isOfList && data.Row != nil {
		data.List = linkTo(data.Read.Status)
	} else if isOfList {
		data.Read = reading{IsGone: data.Read.IsGone}
	}
	return shell.Page{Title: fmt.Sprint("Message ", data.Sequence), Entity: &e, Tab: data.Query.tab(), Body: p.templates.With("message.html", data)}, nil
}

func at(rows []row, i int) *row {
	if i < 0 || i >= len(rows) {
		return nil
	}
	return &rows[i]
}

func (p browsePages) readMessage(r *shell.Request) (shell.Response, error) {
	e, data, err := locateMessage(r)
	if err != nil {
		return nil, err
	}
	s, err := selector.Criteria{Sequences: []int64{data.Sequence}, Limit: 1}.Compile(time.Now())
	if err != nil {
		return nil, err
	}
	return p.reads.start(e.Ref, data.Link, list(p.site.Conn, data.Query, s))
}

func (p browsePages) downloadBody(r *shell.Request) (shell.Response, error) {
	_, l, err := p.reads.listing(r)
	if err != nil {
		return nil, err
	}
	picked, err := l.picked(r.Form)
	if err != nil {
		return nil, err
	}
	m := picked[0]
	body := string(*m.Body)
	if r.Form.Has("expanded") {
		body, _, _ = m.PlainBody()
	}
	return download(fmt.Sprintf("message-%d.bin", m.SequenceNumber), body), nil
}

// download never takes a name or a type from a message, so that no sender can choose what opens the file.
func download(name, content string) shell.Download {
	return shell.Download{Name: name, Write: func(w io.Writer) error {
		_, err := io.WriteString(w, content)
		return err
	}}
}
