package watch

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/names"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
)

// Concern is a reason why an entity needs attention.
type Concern string

// The concerns.
const (
	// Broken is an entity that is broken or half-present.
	Broken Concern = "broken"
	// Unattended is one in which messages wait, with no consumer and no lock.
	Unattended Concern = "unattended"
	// DeadLetters is one that has dead letters, or a topic that has captured unrouted messages.
	DeadLetters Concern = "dead"
	// Backlog is one in which many messages wait.
	Backlog Concern = "backlog"
)

// gravestFirst has every concern.
var gravestFirst = []Concern{Broken, Unattended, DeadLetters, Backlog}

// Row is an entity with its concerns, gravest first.
type Row struct {
	view.EntityOverview
	Concerns []Concern
}

// Has reports whether c is among the row's concerns.
func (r Row) Has(c Concern) bool { return slices.Contains(r.Concerns, c) }

func (r Row) raises(c Concern, backlog int) bool {
	switch c {
	case Broken:
		return r.Health != view.Healthy
	case Unattended:
		// A receiver stops its consumer while it works long on a message, so a lock shows a client too.
		return r.ExpectsConsumers() && r.Active.N > 0 && r.Locked.N == 0 && r.Consumers.Known && r.Consumers.N == 0
	case DeadLetters:
		return r.Dead.N > 0
	default:
		return r.Active.N >= backlog
	}
}

// gravity is higher for a row whose concerns are graver.
func (r Row) gravity() (g int) {
	for _, c := range gravestFirst {
		if g *= 2; r.Has(c) {
			g++
		}
	}
	return g
}

// Survey is every entity at one time.
type Survey struct {
	Time time.Time
	// Rows are in the order of [mapping.Ref.Compare].
	Rows []Row
	// Totals has the sum of each figure, which is Known only if it is for every entity.
	Totals view.Counts
	// Kinds and Concerned count the entities.
	Kinds     map[mapping.Kind]int
	Concerned map[Concern]int
	// Backlog is the number of waiting messages that makes one.
	Backlog int
}

func newSurvey(o view.Overview, backlog int) *Survey {
	s := &Survey{Time: o.Time, Rows: make([]Row, len(o.Entities)), Kinds: map[mapping.Kind]int{}, Concerned: map[Concern]int{}, Backlog: backlog}
	totals := figuresOf(&s.Totals)
	for _, total := range totals {
		total.Known = true
	}
	for i, e := range o.Entities {
		row := &s.Rows[i]
		row.EntityOverview = e
		s.Kinds[e.Kind]++
		for _, c := range gravestFirst {
			if row.raises(c, backlog) {
				row.Concerns = append(row.Concerns, c)
				s.Concerned[c]++
			}
		}
		for name, f := range figuresOf(&row.Counts) {
			totals[name].N, totals[name].Known = totals[name].N+f.N, totals[name].Known && f.Known
		}
	}
	return s
}

// figureNames are in the order of figuresOf.
var figureNames = []string{"active", "locked", "dead", "scheduled", "deferred", "consumers"}

func figuresOf(c *view.Counts) [6]*view.Figure {
	return [...]*view.Figure{&c.Active, &c.Locked, &c.Dead, &c.Scheduled, &c.Deferred, &c.Consumers}
}

// Row finds an entity. It returns nil if the survey has not met it.
func (s *Survey) Row(ref mapping.Ref) *Row {
	if i := slices.IndexFunc(s.Rows, func(r Row) bool { return r.Ref == ref }); i >= 0 {
		return &s.Rows[i]
	}
	return nil
}

// Query selects and orders entities. Its zero value has them all, by name.
type Query struct {
	// Text is words that a path must all hold, in any case and order. A word with * or ? is a pattern for the whole path.
	Text string
	Kind mapping.Kind
	// Topic keeps only its subscriptions.
	Topic string
	// Concern keeps the entities that have it, or with [AnyConcern] those that have one.
	Concern Concern
	// Sort is the name of a figure, as in JSON, to have the largest first. With a Concern the default is the gravest first.
	Sort string
}

// AnyConcern is for a [Query].
const AnyConcern Concern = "any"

// Find lists the entities that q selects.
func (s *Survey) Find(q Query) ([]Row, error) {
	figure := slices.Index(figureNames, q.Sort)
	switch {
	case q.Sort != "" && figure < 0:
		return nil, ops.Invalidf("entities cannot be sorted by %.40q: choose one of %s", q.Sort, strings.Join(figureNames, ", "))
	case q.Concern != "" && q.Concern != AnyConcern && !slices.Contains(gravestFirst, q.Concern):
		return nil, ops.Invalidf("%.40q is no concern: choose one of %q", q.Concern, gravestFirst)
	case len(q.Text) > mostQueryBytes:
		return nil, ops.Invalidf("a search has at most %d bytes", mostQueryBytes)
	}
	matches := matcher(q.Text)
	var rows []Row
	for _, r := range s.Rows {
		isConcerned := q.Concern == "" || r.Has(q.Concern) || q.Concern == AnyConcern && len(r.Concerns) > 0
		if isConcerned && (q.Kind == "" || r.Kind == q.Kind) && (q.Topic == "" || r.Ref.Topic == q.Topic) && matches(r.Path) {
			rows = append(rows, r)
		}
	}
	if figure >= 0 {
		slices.SortStableFunc(rows, func(a, b Row) int { return cmp.Compare(figuresOf(&b.Counts)[figure].N, figuresOf(&a.Counts)[figure].N) })
	} else if q.Concern != "" {
		slices.SortStableFunc(rows, func(a, b Row) int {
			return cmp.Or(cmp.Compare(b.gravity(), a.gravity()), cmp.Compare(b.Active.N+b.Dead.N, a.Active.N+a.Dead.N))
		})
	}
	return rows, nil
}

const mostQueryBytes = 600

func matcher(text string) func(path string) bool {
	words := strings.Fields(strings.ToLower(text))
	patterns := make([]names.Pattern, len(words))
	for i, word := range words {
		patterns[i] = names.ParsePattern(word)
	}
	return func(path string) bool {
		path = strings.ToLower(path)
		for i, word := range words {
			if !strings.Contains(path, word) && (!patterns[i].Wild || !patterns[i].Matches(path)) {
				return false
			}
		}
		return true
	}
}
