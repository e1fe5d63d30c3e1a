package shell

import (
	"embed"
	"html/template"
	"io"
	"io/fs"
	"net/http"
	"strings"

	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
)

//go:embed templates static
var ownFiles embed.FS

// Templates are one package's templates, with the shell's functions and the parts in templates/parts.html.
type Templates struct{ set *template.Template }

// Templates parses the files that pattern matches, and panics if one is wrong. Funcs may be nil.
func (s *Site) Templates(files fs.FS, pattern string, funcs template.FuncMap) *Templates {
	set := template.New("").Option("missingkey=error").Funcs(template.FuncMap{
		"url":       URL,
		"noRef":     func() mapping.Ref { return mapping.Ref{} },
		"topicRef":  mapping.TopicRef,
		"refFields": refFields,
		"path":      func(ref mapping.Ref) string { return Clean(view.Path(ref)) },
		"clean":     Clean,
		"sentence":  Sentence,
		"number":    Number,
		"count":     Count,
		"bytes":     Bytes,
		"duration":  Duration,
		"readOnly":  func() bool { return s.ReadOnly },
		"asset":     s.assets.url,
	}).Funcs(funcs)
	template.Must(set.ParseFS(ownFiles, "templates/parts.html"))
	return &Templates{template.Must(set.ParseFS(files, pattern))}
}

// With pairs a template, by its file's name or its defined name, with its data.
func (t *Templates) With(name string, data any) Body { return Body{t.set, name, data} }

// Body is a template with its data. As a [Response] it is a part of a page, for an element with data-live to fetch.
type Body struct {
	set  *template.Template
	name string
	data any
}

func (b Body) render() (template.HTML, error) {
	if b.set == nil {
		return "", nil
	}
	var out strings.Builder
	err := b.set.ExecuteTemplate(&out, b.name, b.data)
	return template.HTML(out.String()), err //nolint:gosec // html/template has escaped it.
}

func (b Body) respond(w http.ResponseWriter, _ *Request) error { return b.write(w, http.StatusOK) }

func (b Body) write(w http.ResponseWriter, status int) error {
	html, err := b.render()
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = io.WriteString(w, string(html)) // The browser has gone, so there is nobody to tell.
	return nil
}
