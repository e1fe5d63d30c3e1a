package shell

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"

	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/mapping"
)

// Request is a request to a page.
type Request struct {
	*http.Request
	// Form has the query and, over it, what was posted. An uploaded file is its field's value. Do not change it.
	Form url.Values
	// Posted says that Form has what the user posted, now or before a redirect. If not, show the form's defaults.
	Posted bool
	// Failed is why the posted change was not made. The layout shows it.
	Failed error
	// Notice is a sentence for the layout to show.
	Notice string

	site *Site
}

// Ref reads the entity that [URL] has put in the address.
func (r *Request) Ref() (mapping.Ref, error) {
	var ref mapping.Ref
	switch f := r.Form; {
	case f.Has("queue"):
		ref = mapping.QueueRef(f.Get("queue"))
	case f.Has("subscription"):
		ref = mapping.SubscriptionRef(f.Get("topic"), f.Get("subscription"))
	case f.Has("topic"):
		ref = mapping.TopicRef(f.Get("topic"))
	default:
		return ref, ops.Invalidf("the address names no queue, topic or subscription")
	}
	if err := ref.Check(); err != nil {
		return mapping.Ref{}, ops.Invalidf("%w", err)
	}
	return ref, nil
}

// Entity looks up the entity in the address, even if it has lost its queue.
func (r *Request) Entity() (catalog.Entity, error) {
	ref, err := r.Ref()
	if err != nil {
		return catalog.Entity{}, err
	}
	return r.site.Conn.Find(r.Context(), ref)
}

// WantsPreview reports whether the form was posted for a preview, and the user has not gone back to revise it.
func (r *Request) WantsPreview() bool {
	return r.Form.Has("preview") && !r.URL.Query().Has(reviseField)
}

// Previewed makes c post just what was previewed, and gives it a way back to the form.
func (r *Request) Previewed(c Confirm) Confirm {
	c.Fields, c.Revise = maps.Clone(r.Form), r.URL.RequestURI()+"&"+reviseField
	for _, name := range []string{"preview", draftField, reviseField} {
		c.Fields.Del(name)
	}
	return c
}

// Logger returns a function that logs a change in this user's name. [Site.Change] logs each request by itself, so this is
// for work that ends later. The text may be empty if err is not nil.
func (r *Request) Logger() func(text string, err error) {
	c := change{User: userOf(r.Context()), From: r.RemoteAddr, Route: r.URL.Path}
	c.Ref, _ = r.Ref() // Some changes concern no entity.
	log := r.site.changes
	return func(text string, err error) { log.add(c, text, err) }
}

type userKey struct{}

// WithUser names who makes a request, for the log of changes.
func WithUser(r *http.Request, user string) *http.Request {
	return r.WithContext(context.WithValue(r.Context(), userKey{}, user))
}

func userOf(ctx context.Context) string {
	user, _ := ctx.Value(userKey{}).(string)
	return user
}

func readForm(w http.ResponseWriter, r *http.Request) (url.Values, error) {
	r.Body = http.MaxBytesReader(w, r.Body, MaxBody)
	if err := r.ParseForm(); err != nil {
		return nil, err
	}
	// The whole body fits in memory, so no file is written to disk.
	if err := r.ParseMultipartForm(MaxBody); err != nil && !errors.Is(err, http.ErrNotMultipart) {
		return nil, err
	}
	form := r.URL.Query()
	for name, values := range r.PostForm {
		form[name] = values
	}
	if r.MultipartForm == nil {
		return form, nil
	}
	for name, headers := range r.MultipartForm.File {
		file, err := headers[0].Open()
		if err != nil {
			return nil, err
		}
		data, err := io.ReadAll(file)
		if err = errors.Join(err, file.Close()); err != nil {
			return nil, err
		}
		form.Set(name, string(data))
	}
	return form, nil
}
