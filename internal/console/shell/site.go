package shell

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/relbus/relbus/internal/ops"
)

// MaxBody is the most bytes that a form may have, as the browser sends it. The largest message fits, as a file.
const MaxBody = 17 << 20

// Config says what a Site shows.
type Config struct {
	Conn ops.Conn
	// Broker names the broker for people, without its password.
	Broker   string
	ReadOnly bool
	// CanSignOut is set if users log in.
	CanSignOut bool
	Log        *slog.Logger
}

// Site is the console's routes. Register them all before the first request.
type Site struct {
	Config
	mux     *http.ServeMux
	assets  *assets
	own     *Templates
	drafts  *drafts
	changes *changeLog

	life context.Context
	end  context.CancelFunc
	// mu orders Go against Close.
	mu         sync.Mutex
	background sync.WaitGroup
}

// New makes a site that has only its own files and the page of changes. The caller must close it.
func New(c Config) *Site {
	s := &Site{Config: c, mux: http.NewServeMux(), assets: newAssets(), drafts: &drafts{}, changes: &changeLog{log: c.Log}}
	s.life, s.end = context.WithCancel(context.Background())
	s.Static(ownFiles, "static/*")
	s.own = s.Templates(ownFiles, "templates/*.html", nil)
	s.mux.Handle("GET "+StaticPath, s.assets)
	s.Read("/changes", func(*Request) (Response, error) {
		return Page{Title: "Changes", Section: SectionChanges, Body: s.own.With("changes.html", s.changes.recent())}, nil
	})
	s.mux.HandleFunc("GET /", func(w http.ResponseWriter, r *http.Request) {
		s.Refuse(w, r, http.StatusNotFound, "There is no such page", "Check the address, or start again from the overview.")
	})
	return s
}

// ServeHTTP implements [http.Handler].
func (s *Site) ServeHTTP(w http.ResponseWriter, r *http.Request) { s.mux.ServeHTTP(w, r) }

// Static serves the files that pattern matches under [StaticPath], by their base names. Every page links each stylesheet.
func (s *Site) Static(files fs.FS, pattern string) { s.assets.add(files, pattern) }

// Assets serves the files of [Site.Static], and nothing else.
func (s *Site) Assets() http.Handler { return s.assets }

// Go runs work in the background. Its context ends when the site closes, and [Site.Close] waits for it.
// It reports false, and runs nothing, if the site has closed.
func (s *Site) Go(work func(context.Context)) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.life.Err() != nil {
		return false
	}
	s.background.Go(func() { work(s.life) })
	return true
}

// Close ends the background work, and waits for it.
func (s *Site) Close() {
	s.mu.Lock()
	s.end()
	s.mu.Unlock()
	s.background.Wait()
}

// LastChange is when a change through this site last ended, or zero. Figures from before then are out of date.
func (s *Site) LastChange() time.Time { return s.changes.last() }

// Show answers a GET, and must change nothing. An error becomes a page, with a status that fits its [ops.Failure].
type Show func(*Request) (Response, error)

// Apply makes a change.
type Apply func(*Request) (Done, error)

// Done is the outcome of a change.
type Done struct {
	// Text is a sentence that says what was done. It is logged, and shown on the next page.
	Text string
	// Detail is for the log alone, and may be empty.
	Detail string
	// Next is where the browser goes.
	Next string
}

// Read adds a page that changes nothing. The path is a pattern of [http.ServeMux], without a method.
func (s *Site) Read(path string, show Show) {
	s.mux.HandleFunc("GET "+path, func(w http.ResponseWriter, r *http.Request) {
		s.show(w, &Request{Request: r, Form: r.URL.Query(), site: s}, show)
	})
}

// Look adds a POST that changes nothing, and so works on a read-only site. It is for reading messages, which holds them
// for a moment, and so must not be repeated by a reload or the back button. Show should answer with a [Redirect] or a [Download].
func (s *Site) Look(path string, show Show) {
	s.mux.HandleFunc("POST "+path, func(w http.ResponseWriter, raw *http.Request) {
		if r, ok := s.readPost(w, raw); ok {
			s.show(w, r, show)
		}
	})
}

// Change adds a form: GET calls show and POST calls apply. A read-only site refuses both. Show may be nil, for a button
// that stands on another page.
//
// If apply fails, or the form has a field named "preview", the browser is sent back to show, whose [Request.Form] then has
// what was posted. So nothing typed is lost, and the back button never asks to post again.
func (s *Site) Change(path string, show Show, apply Apply) {
	if s.ReadOnly {
		refuse := func(w http.ResponseWriter, r *http.Request) {
			s.Refuse(w, r, http.StatusForbidden, "This console is read-only", "It was started so that it changes nothing. To make changes, start one that is not read-only.")
		}
		s.mux.HandleFunc("GET "+path, refuse)
		s.mux.HandleFunc("POST "+path, refuse)
		return
	}
	if show != nil {
		s.mux.HandleFunc("GET "+path, func(w http.ResponseWriter, r *http.Request) { s.showForm(w, r, show) })
	}
	s.mux.HandleFunc("POST "+path, func(w http.ResponseWriter, r *http.Request) { s.post(w, r, show != nil, apply) })
}

func (s *Site) show(w http.ResponseWriter, r *Request, show Show) {
	response, err := show(r)
	if err == nil {
		err = response.respond(w, r)
	}
	if err != nil {
		s.fail(w, r, err)
	}
}

func (s *Site) showForm(w http.ResponseWriter, raw *http.Request, show Show) {
	r := &Request{Request: raw, Form: raw.URL.Query(), site: s}
	if id := r.Form.Get(draftField); id != "" {
		if d, ok := s.drafts.get(id, raw.URL.Path); ok {
			r.Form, r.Posted, r.Failed = d.form, true, d.failure
		} else {
			r.Notice = "What was typed into this form is no longer kept."
		}
	}
	s.show(w, r, show)
}

// readPost has answered the request if it reports false.
func (s *Site) readPost(w http.ResponseWriter, raw *http.Request) (*Request, bool) {
	form, err := readForm(w, raw)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		s.Refuse(w, raw, http.StatusRequestEntityTooLarge, "The form is too large", "The console takes up to "+Bytes(MaxBody)+". Nothing was changed.")
	} else if err != nil {
		s.Refuse(w, raw, http.StatusBadRequest, "The form cannot be read", Sentence(err))
	}
	return &Request{Request: raw, Form: form, Posted: true, site: s}, err == nil
}

func (s *Site) post(w http.ResponseWriter, raw *http.Request, hasForm bool, apply Apply) {
	r, ok := s.readPost(w, raw)
	if !ok {
		return
	}
	var err error
	if !r.Form.Has("preview") {
		// A change that was asked for runs to its end, even if the browser leaves.
		ctx, cancel := context.WithCancel(context.WithoutCancel(raw.Context()))
		defer cancel()
		defer context.AfterFunc(s.life, cancel)()
		r.Request = raw.WithContext(ctx)
		var done Done
		done, err = apply(r)
		if r.Logger()(strings.TrimSpace(done.Text+" "+done.Detail), err); err == nil {
			setFlash(w, done.Text)
			http.Redirect(w, raw, done.Next, http.StatusSeeOther)
			return
		}
	}
	if !hasForm {
		s.fail(w, r, errors.Join(err, noPreview(r.Form)))
		return
	}
	back := url.URL{Path: raw.URL.Path}
	query := raw.URL.Query()
	query.Del(reviseField)
	query.Set(draftField, s.drafts.put(draft{path: raw.URL.Path, form: r.Form, failure: err}))
	back.RawQuery = query.Encode()
	http.Redirect(w, raw, back.String(), http.StatusSeeOther)
}

func noPreview(form url.Values) error {
	if form.Has("preview") {
		return ops.Invalidf("this change has no preview")
	}
	return nil
}

// Refuse answers with a page that has only a title and an explanation.
func (s *Site) Refuse(w http.ResponseWriter, r *http.Request, status int, title, text string) {
	s.problem(w, &Request{Request: r, site: s}, status, problem{Title: title, Text: text})
}

// ServeBare answers someone who has not come in, with a page that says nothing about the broker.
func (s *Site) ServeBare(w http.ResponseWriter, r *http.Request, status int, title string, body Body) {
	if err := (Page{Title: title, Status: status, Body: body, Bare: true}).respond(w, &Request{Request: r, site: s}); err != nil {
		http.Error(w, title, status)
	}
}

type problem struct {
	Title, Text string
	// Retries makes the page load itself again until the broker is back.
	Retries bool
}

func (s *Site) fail(w http.ResponseWriter, r *Request, err error) {
	status, title := statusOf(err)
	s.problem(w, r, status, problem{Title: title, Text: Sentence(err), Retries: status == http.StatusServiceUnavailable && r.Method == http.MethodGet})
}

func (s *Site) problem(w http.ResponseWriter, r *Request, status int, p problem) {
	if err := (Page{Title: p.Title, Status: status, Body: s.own.With("problem.html", p)}).respond(w, r); err != nil {
		http.Error(w, p.Title+": "+p.Text, status)
	}
}

func statusOf(err error) (status int, title string) {
	switch failure := ops.FailureOf(err); {
	case failure == ops.Invalid:
		return http.StatusBadRequest, "That cannot be done"
	case failure == ops.NotFound:
		return http.StatusNotFound, "Not found"
	case failure == ops.Blocked:
		return http.StatusConflict, "Something is in the way"
	case failure == ops.Unreachable:
		return http.StatusServiceUnavailable, "The broker is out of reach"
	case errors.Is(err, context.DeadlineExceeded):
		return http.StatusServiceUnavailable, "The broker did not answer in time"
	}
	return http.StatusInternalServerError, "That failed"
}
