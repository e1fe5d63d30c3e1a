// Package entitypages has the console's overview, its list of entities, and the pages that show and change one entity.
// They only read forms and fill templates: the work is in packages watch and manage.
package entitypages

import (
	"embed"
	"html/template"
	"time"

	"github.com/relbus/relbus/internal/console/shell"
	"github.com/relbus/relbus/internal/ops/watch"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/internal/view/chart"
	"github.com/relbus/relbus/mapping"
)

//go:embed templates static
var files embed.FS

// parts is what all of the pages share.
type parts struct {
	site      *shell.Site
	templates *shell.Templates
	watcher   *watch.Watcher
}

// Register adds the pages to site. Their figures come from watcher, which the caller runs.
func Register(site *shell.Site, watcher *watch.Watcher) {
	site.Static(files, "static/*")
	p := parts{site: site, watcher: watcher, templates: site.Templates(files, "templates/*.html", template.FuncMap{
		"trend":  watcher.Trend,
		"period": period,
		"stat":   newStat,
		"kind":   func(kind mapping.Kind) mapping.Kind { return kind }, // The builtin index does not convert a key.
	})}

	lists, entity, forms := listPages{p}, entityPages{p}, formPages{p}
	site.Read(shell.SectionOverview+"{$}", lists.overview)
	site.Read(shell.SectionEntities, lists.entities)

	site.Read(shell.TabSummary, entity.summary)
	site.Read("/entity/figures", entity.figures)
	site.Read("/entity/consumers", entity.consumers)
	site.Read(shell.TabRules, entity.rules)
	site.Read(shell.TabLayout, entity.layout)

	site.Change("/entity/new", forms.showNew, forms.create)
	site.Change("/entity/delete", forms.showDelete, forms.delete)
	site.Change("/entity/repair", forms.showRepair, forms.repair)
	for path, u := range map[string]update{
		"/entity/settings": settingsUpdate, "/entity/status": statusUpdate, "/entity/rule": ruleUpdate, "/entity/rule/delete": ruleRemoval,
	} {
		page := updatePage{p, u}
		site.Change(path, page.show, page.apply)
	}
}

// state has figures from after the last change, if the broker gives them soon enough.
func (p parts) state(r *shell.Request) watch.State {
	return p.watcher.Read(r.Context(), p.site.LastChange())
}

// period names the time that a chart covers.
func period(c chart.Chart) string {
	if c.Span < time.Minute {
		return "the last minute"
	}
	return "the last " + shell.Count(int(c.Span.Minutes())+1, "minute")
}

// stat is a figure on a tile.
type stat struct {
	Label  string
	Figure view.Figure
	URL    string
}

func newStat(label string, f view.Figure, url string) stat { return stat{label, f, url} }

func nameOf(ref mapping.Ref) string { return string(ref.Kind) + " " + view.Path(ref) }
