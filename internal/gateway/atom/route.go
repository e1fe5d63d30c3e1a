package atom

import (
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/relbus/relbus/mapping"
)

// resource is the kind of thing that a path names.
type resource int

const (
	namespaceResource resource = iota
	entityList
	entityResource
	ruleList
	ruleResource
)

// route is a request's path, taken apart.
type route struct {
	resource resource
	path     string
	// entity is the one that the path names or lies under. A path does not tell a queue from a topic.
	entity mapping.Ref
	listed mapping.Kind // For an entityList.
	rule   string       // For a ruleResource.
}

var (
	underTopic = regexp.MustCompile(`(?i)^(.+?)/subscriptions(?:/([^/]+)(?:/(rules)(?:/(.+))?)?)?$`)
	// reserved finds the words that would make an entity's name read as another address.
	reserved = regexp.MustCompile(`(?i)^$|(^|/)\$|/subscriptions(/|$)`)
)

func parseRoute(path string) (route, error) {
	r := route{path: strings.Trim(path, "/")}
	name := r.path
	switch parts := underTopic.FindStringSubmatch(r.path); {
	case strings.EqualFold(r.path, "$namespaceinfo"):
		return r, nil
	case strings.EqualFold(r.path, "$Resources/Queues"):
		r.resource, r.listed = entityList, mapping.KindQueue
		return r, nil
	case strings.EqualFold(r.path, "$Resources/Topics"):
		r.resource, r.listed = entityList, mapping.KindTopic
		return r, nil
	case parts == nil:
		r.resource, r.entity = entityResource, queueOrTopic(name)
	case parts[2] == "":
		name = parts[1]
		r.resource, r.entity, r.listed = entityList, mapping.TopicRef(name), mapping.KindSubscription
	default:
		name = parts[1]
		r.resource, r.entity, r.rule = entityResource, mapping.SubscriptionRef(name, parts[2]), parts[4]
		if r.rule != "" {
			r.resource = ruleResource
		} else if parts[3] != "" {
			r.resource = ruleList
		}
	}
	if reserved.MatchString(name) {
		return r, refuse(http.StatusBadRequest, "%.300q is no entity's path: use QUEUE, TOPIC or TOPIC/Subscriptions/NAME, where no part starts with '$'", r.path)
	}
	return r, nil
}

// queueOrTopic stands for a name whose kind is not known yet.
func queueOrTopic(name string) mapping.Ref { return mapping.TopicRef(name) }

func pathOf(ref mapping.Ref) string {
	if ref.Kind == mapping.KindSubscription {
		return ref.Topic + "/Subscriptions/" + ref.Name
	}
	return ref.Name
}

const (
	defaultPageSize = 100
	maxPageSize     = 1000
)

// page is the part of a list that a request asks for.
type page struct{ skip, top int }

// parsePage refuses a page that is too large instead of cutting it, since clients take a short page for the last.
func parsePage(query url.Values) (page, error) {
	p := page{top: defaultPageSize}
	for name, field := range map[string]*int{"$skip": &p.skip, "$top": &p.top} {
		if text := query.Get(name); text != "" {
			n, err := strconv.ParseUint(text, 10, 31)
			if err != nil {
				return p, refuse(http.StatusBadRequest, "%s is %.40q: make it a whole number", name, text)
			}
			*field = int(n)
		}
	}
	if p.top < 1 || p.top > maxPageSize {
		return p, refuse(http.StatusBadRequest, "$top is %d: ask for pages of 1 to %d", p.top, maxPageSize)
	}
	return p, nil
}

// cut returns the page's items, and whether any follow.
func cut[T any](all []T, p page) (items []T, more bool) {
	rest := all[min(p.skip, len(all)):]
	return rest[:min(p.top, len(rest))], len(rest) > p.top
}
