package shell

import (
	"fmt"
	"net/url"

	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/mapping"
)

// The paths of an entity's tabs.
const (
	TabSummary  = "/entity"
	TabMessages = "/messages"
	TabDead     = "/dead"
	TabSessions = "/sessions"
	TabRules    = "/entity/rules"
	TabLayout   = "/entity/layout"
	TabSend     = "/send"
)

// The paths of the sections in the top bar.
const (
	SectionOverview = "/"
	SectionEntities = "/entities"
	SectionJobs     = "/jobs"
	SectionChanges  = "/changes"
)

// URL is the address of a page about an entity, or about none if ref is zero. Pairs are further names and values, of which
// the empty ones are left out. The entity is in the query, since a browser would rewrite a name such as ".." in a path.
func URL(path string, ref mapping.Ref, pairs ...any) string {
	query := refFields(ref)
	for i := 0; i+1 < len(pairs); i += 2 {
		if value := fmt.Sprint(pairs[i+1]); value != "" {
			query.Add(fmt.Sprint(pairs[i]), value)
		}
	}
	if len(query) == 0 {
		return path
	}
	return path + "?" + query.Encode()
}

func refFields(ref mapping.Ref) url.Values {
	fields := url.Values{}
	if ref.Kind != "" {
		fields.Set(string(ref.Kind), ref.Name)
	}
	if ref.Kind == mapping.KindSubscription {
		fields.Set("topic", ref.Topic)
	}
	return fields
}

type link struct {
	Label, URL, Key string
	Current         bool
}

func sections(current string, readOnly bool) []link {
	links := []link{{Label: "Overview", URL: SectionOverview, Key: "o"}, {Label: "Entities", URL: SectionEntities, Key: "e"}, {Label: "Jobs", URL: SectionJobs, Key: "b"}}
	if !readOnly {
		links = append(links, link{Label: "Changes", URL: SectionChanges, Key: "c"})
	}
	for i := range links {
		links[i].Current = links[i].URL == current
	}
	return links
}

func tabs(e catalog.Entity, current string, readOnly bool) []link {
	var links []link
	add := func(shown bool, label, path string) {
		if shown {
			links = append(links, link{Label: label, URL: URL(path, e.Ref), Key: fmt.Sprint(len(links) + 1), Current: path == current})
		}
	}
	isTopic, isSubscription := e.Kind == mapping.KindTopic, e.Kind == mapping.KindSubscription
	add(true, "Summary", TabSummary)
	add(true, "Messages", TabMessages)
	add(!isTopic || e.Settings.CaptureUnrouted, "Dead letters", TabDead)
	add(e.Settings.RequiresSession, "Sessions", TabSessions)
	add(isSubscription, "Rules", TabRules)
	add(true, "Layout", TabLayout)
	add(!isSubscription && !readOnly, "Send", TabSend)
	return links
}
