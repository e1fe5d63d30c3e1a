package shell

import (
	"cmp"
	"html/template"
	"io"
	"mime"
	"net/http"
	"net/url"

	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/view"
)

// Response is a [Page], a [Confirm], a [Body] alone, a [Redirect] or a [Download].
type Response interface {
	// respond writes nothing if it returns an error.
	respond(http.ResponseWriter, *Request) error
}

// Page is a body in the layout.
type Page struct {
	// Title is the window's title. A page about no entity writes its own h1.
	Title string
	// Section is the path of the top bar's current link. With an Entity it is [SectionEntities].
	Section string
	// Entity, if set, puts its name, counts and tabs above the body. Tab is the path of the current one.
	Entity *catalog.Entity
	Tab    string
	Body   Body
	// Status is 200 if it is zero.
	Status int
	// Bare leaves out the top bar, for someone who has not come in.
	Bare bool
}

type layout struct {
	Page
	Config
	Content                template.HTML
	Sections, Tabs         []link
	Stylesheets            []string
	Flash, Notice, Failure string
}

func (p Page) respond(w http.ResponseWriter, r *Request) error {
	s := r.site
	content, err := p.Body.render()
	if err != nil {
		return err
	}
	l := layout{Page: p, Config: s.Config, Content: content, Stylesheets: s.assets.stylesheets, Notice: r.Notice}
	if p.Entity != nil {
		l.Title, l.Section, l.Tabs = p.Title+" · "+view.Path(p.Entity.Ref), SectionEntities, tabs(*p.Entity, p.Tab, s.ReadOnly)
	}
	l.Sections = sections(l.Section, s.ReadOnly)
	if r.Failed != nil {
		l.Failure = Sentence(r.Failed)
	}
	if !p.Bare {
		l.Flash = takeFlash(w, r.Request)
	}
	return s.own.With("layout.html", l).write(w, cmp.Or(p.Status, http.StatusOK))
}

// Confirm is a page that asks before a change. Its button posts Fields to the page's own address.
type Confirm struct {
	// Question is the heading, as in "Delete 12 dead letters?".
	Question string
	Entity   *catalog.Entity
	Tab      string
	// Text says what will happen, and Details, which is optional, shows it.
	Text    string
	Details Body
	// Button names the change and its size, as in "Delete 12 dead letters".
	Button string
	// Destroys paints the button red, and says that there is no undoing it.
	Destroys bool
	Fields   url.Values
	// Cancel is where to go instead. Revise, which is optional, is the form that led here.
	Cancel, Revise string
}

func (c Confirm) respond(w http.ResponseWriter, r *Request) error {
	details, err := c.Details.render()
	if err != nil {
		return err
	}
	data := struct {
		Confirm
		Content template.HTML
	}{c, details}
	return Page{Title: c.Question, Entity: c.Entity, Tab: c.Tab, Body: r.site.own.With("confirm.html", data)}.respond(w, r)
}

// Redirect sends the browser to another page of the console.
type Redirect string

func (to Redirect) respond(w http.ResponseWriter, r *Request) error {
	http.Redirect(w, r.Request, string(to), http.StatusSeeOther)
	return nil
}

// Download is a file for the browser to save. It is never shown as a page, whatever it holds.
type Download struct {
	Name string
	// Write streams the file. If it fails before its first byte the user gets an error page, and after that a failed download.
	Write func(io.Writer) error
}

func (d Download) respond(w http.ResponseWriter, r *Request) error {
	file := &attachment{w: w, name: d.Name}
	err := d.Write(file)
	switch {
	case err == nil:
		file.begin()
	case file.begun:
		r.site.Log.Warn("a download was cut short", "file", d.Name, "error", err)
		panic(http.ErrAbortHandler) // The only way to tell a browser that a file is not whole.
	}
	return err
}

type attachment struct {
	w     http.ResponseWriter
	name  string
	begun bool
}

func (a *attachment) begin() {
	if !a.begun {
		a.begun = true
		a.w.Header().Set("Content-Type", "application/octet-stream")
		a.w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": a.name}))
	}
}

func (a *attachment) Write(p []byte) (int, error) {
	a.begin()
	return a.w.Write(p)
}
