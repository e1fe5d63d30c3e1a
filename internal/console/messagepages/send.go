package messagepages

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/relbus/relbus/internal/console/jobs"
	"github.com/relbus/relbus/internal/console/shell"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/format/jsonl"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/dlq"
	"github.com/relbus/relbus/internal/ops/messages"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
)

// sendPages has the forms that send a new message, or an edited dead letter.
type sendPages struct {
	env
	runner *jobs.Runner
}

func (p sendPages) register() {
	p.site.Change(shell.TabSend, p.showSend, p.send)
	p.site.Change(pathEdit, p.showEdit, p.resubmit)
}

// formPage is what the forms have in common.
type formPage struct {
	*composer
	Entity *catalog.Entity
	Form   url.Values
	Fields []textField
	Rows   []propertyRow
	// Nonce tells this showing of the form from any other.
	Nonce string
	// Upload names the file that was posted, which a browser cannot be given back.
	Upload     string
	UploadSize int
}

// IsUnfolded reports whether a field behind the fold has a value.
func (f formPage) IsUnfolded() bool {
	return slices.ContainsFunc(f.Fields, func(field textField) bool { return !field.IsCommon && f.Form.Get(field.Name) != "" })
}

func (p sendPages) formPage(r *shell.Request, e *catalog.Entity, c *composer) (f formPage, err error) {
	f = formPage{composer: c, Entity: e, Form: r.Form, Fields: textFields, Nonce: rand.Text()}
	if !r.Posted {
		f.Form = c.defaults()
	}
	f.Rows = append(propertyRows(f.Form), propertyRow{Property: view.Property{Type: "string"}})
	if file, _ := p.fileOf(f.Form); file != "" { // If it has gone, the post has failed and says so.
		f.UploadSize = len(file)
		f.Upload, err = p.reads.keep(r.Context(), digest(url.Values{"file": {file}}), file)
	}
	return f, err
}

// fileOf returns the file that is uploaded with a form, or was with an earlier showing of it.
func (p sendPages) fileOf(form url.Values) (string, error) {
	if form.Get("file") != "" || form.Get("upload") == "" {
		return form.Get("file"), nil
	}
	if file, ok := p.reads.kept(form.Get("upload")); ok {
		return file, nil
	}
	return "", ops.Invalidf("the uploaded file is no longer kept: choose it again")
}

func (p sendPages) draftOf(r *shell.Request, c *composer) (*view.Draft, error) {
	file, err := p.fileOf(r.Form)
	if err != nil {
		return nil, err
	}
	return c.draft(r.Form, file, time.Now())
}

// once sends as a job, which the browser's leaving does not interrupt. The same form, posted again, gets the first outcome.
func (p sendPages) once(r *shell.Request, next string, send func(context.Context) (string, error)) (shell.Done, error) {
	var spec jobs.Spec
	if r.Form.Get("nonce") != "" {
		spec.Key = digest(r.Form)
	}
	job, isNew, err := p.runner.Start(spec, func(ctx context.Context, _ ops.Progress) (jobs.Result, error) {
		text, err := send(ctx)
		return jobs.Result{Text: text}, err
	})
	if err != nil {
		return shell.Done{}, err
	}
	status := job.Wait(context.WithoutCancel(r.Context())) // The outcome must reach the log. Each of its steps has a time limit.
	switch {
	case status.State != jobs.Done:
		return shell.Done{}, cmp.Or(status.Err, ops.Blockedf("the console is shutting down, and the message may or may not have been sent"))
	case !isNew:
		return shell.Done{Text: "The form came twice, and counted once. " + status.Text, Next: next}, nil
	}
	return shell.Done{Text: status.Text, Next: next}, nil
}

func digest(form url.Values) string {
	hash := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(form)) {
		for _, value := range form[name] {
			fmt.Fprintf(hash, "%q %d %s", name, len(value), value)
		}
	}
	return string(hash.Sum(nil))
}

func target(r *shell.Request) (catalog.Entity, error) {
	e, err := r.Entity()
	if err == nil && e.Kind == mapping.KindSubscription {
		err = ops.Invalidf("%v gets its messages from its topic: send to %q", e.Ref, e.Topic)
	}
	return e, err
}

func (p sendPages) showSend(r *shell.Request) (shell.Response, error) {
	e, err := target(r)
	if err != nil {
		return nil, err
	}
	var data struct {
		formPage
		Preview *preview
	}
	if data.formPage, err = p.formPage(r, &e, blankComposer()); err != nil {
		return nil, err
	}
	if r.Posted && r.Form.Has("preview") {
		var explanation view.Explanation
		draft, err := p.draftOf(r, data.composer)
		if err == nil {
			explanation, err = messages.Explain(r.Context(), p.site.Conn, e.Ref, draft)
		}
		data.Preview = previewOf(explanation, err)
	}
	return shell.Page{Title: "Send", Entity: &e, Tab: shell.TabSend, Body: p.templates.With("send.html", data)}, nil
}

func (p sendPages) send(r *shell.Request) (shell.Done, error) {
	e, err := target(r)
	if err != nil {
		return shell.Done{}, err
	}
	draft, err := p.draftOf(r, blankComposer())
	if err != nil {
		return shell.Done{}, err
	}
	draft.MessageID = cmp.Or(draft.MessageID, new(uuid.NewString())) // The sender's own would not be known here, for the log.
	input, err := messages.FromDraft(draft)
	if err != nil {
		return shell.Done{}, err
	}
	text := fmt.Sprintf("Sent message %q to %v.", *draft.MessageID, e.Ref)
	if due := draft.ScheduledEnqueueTime; due != nil {
		text = fmt.Sprintf("Scheduled message %q on %v for %s.", *draft.MessageID, e.Ref, jsonl.Time(due.Truncate(time.Second)))
	}
	return p.once(r, shell.URL(shell.TabSend, e.Ref), func(ctx context.Context) (string, error) {
		_, err := messages.Send(ctx, p.site.Conn, e.Ref, input, nil)
		return text, err
	})
}

// letter returns the one dead letter that the address names.
func (p sendPages) letter(r *shell.Request) (*choice, *composer, error) {
	c, err := choose(p.reads, r, messages.Dead)
	if err != nil {
		return nil, nil, err
	}
	if len(c.Messages) != 1 {
		return nil, nil, ops.Invalidf("only one dead letter can be edited at a time")
	}
	composer, err := composerOf(c.Messages[0])
	return c, composer, err
}

func (p sendPages) showEdit(r *shell.Request) (shell.Response, error) {
	c, composer, err := p.letter(r)
	if err != nil {
		return nil, err
	}
	e, err := r.Entity()
	if err != nil {
		return nil, err
	}
	data := struct {
		formPage
		Letter *view.Message
		Cancel string
	}{Letter: c.Messages[0], Cancel: linkTo(c.Read.Status)}
	if data.formPage, err = p.formPage(r, &e, composer); err != nil {
		return nil, err
	}
	return shell.Page{Title: "Edit and resubmit", Entity: &e, Tab: shell.TabDead, Body: p.templates.With("edit.html", data)}, nil
}

func (p sendPages) resubmit(r *shell.Request) (shell.Done, error) {
	c, composer, err := p.letter(r)
	if err != nil {
		return shell.Done{}, err
	}
	draft, err := p.draftOf(r, composer)
	if err != nil {
		return shell.Done{}, err
	}
	q, err := dlq.Open(p.site.Conn, c.Query.Ref, nil)
	if err != nil {
		return shell.Done{}, err
	}
	letter := c.Messages[0]
	return p.once(r, shell.URL(shell.TabDead, q.Ref), func(ctx context.Context) (string, error) {
		_, err := q.Resubmit(ctx, letter, dlq.Edit{Message: draft})
		return fmt.Sprintf("Resubmitted dead letter %q to %v, and removed the original.", nameOf(letter), q.Ref), err
	})
}
