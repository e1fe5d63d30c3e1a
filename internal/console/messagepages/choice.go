package messagepages

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/relbus/relbus/internal/console/jobs"
	"github.com/relbus/relbus/internal/console/shell"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/dlq"
	"github.com/relbus/relbus/internal/ops/messages"
	"github.com/relbus/relbus/internal/view"
)

// choice is the part of a read that an address names: rows of its page, or the group of one reason, or the group "all".
type choice struct {
	Query query
	Read  reading
	// Either Messages or Reasons is set. Unlisted counts the letters of the group "all" that have none of the Reasons.
	Messages []*view.Message
	Reasons  []*dlq.Reason
	Unlisted int

	// letters is empty for scheduled messages.
	letters dlq.Set
	// key is the same for the same choice, however its address spells it.
	key string
}

func choose(rs reads, r *shell.Request, part messages.Part) (*choice, error) {
	read, l, err := rs.listing(r)
	if err != nil {
		return nil, err
	}
	if l.Query.Part != part {
		return nil, ops.Invalidf("that is for %s messages, and these are %s", part, l.Query.Part)
	}
	c := &choice{Query: l.Query, Read: read}
	if group := r.Form.Get("group"); group != "" {
		return c, c.takeGroup(l.Census, group)
	}
	rows, err := l.picked(r.Form)
	c.key = read.ID + " rows"
	for _, row := range rows {
		c.Messages, c.key = append(c.Messages, row.Message), fmt.Sprint(c.key, " ", row.Index)
	}
	if part == messages.Dead {
		c.letters = dlq.SetOf(l.Query.Ref, c.Messages)
	}
	return c, err
}

func (c *choice) takeGroup(census *dlq.Census, group string) error {
	c.key = c.Read.ID + " group " + group
	if census != nil && group == "all" {
		c.letters, c.Reasons, c.Unlisted = census.All, census.Reasons, census.Unlisted
		return nil
	}
	for i := 0; census != nil && i < len(census.Reasons); i++ {
		if strconv.Itoa(i) == group {
			c.letters, c.Reasons = census.Reasons[i].Set, census.Reasons[i:i+1]
			return nil
		}
	}
	return ops.Invalidf("that read has no group %.20q: group the dead letters by reason again", group)
}

// Amount is how many they are, with their noun.
func (c *choice) Amount() string {
	return shell.Count(max(len(c.Messages), c.letters.Len()), c.Query.Noun())
}

// spec describes a job on the choice. Its title is logged, so it says which messages are meant.
func (c *choice) spec(verb string) jobs.Spec {
	title := verb + " " + c.Amount()
	switch {
	case len(c.Messages) == 1:
		title += fmt.Sprintf(", %.80q", nameOf(c.Messages[0]))
	case len(c.Reasons) == 1 && c.Unlisted == 0:
		title += fmt.Sprintf(" with the reason %.80q", cmp.Or(c.Reasons[0].Name, view.NoReason))
	}
	if c.Messages == nil && c.Query.Search != "" {
		title += fmt.Sprintf(", of the search %.80q", c.Query.Search)
	}
	again := c.Query.For("")
	again.ByReason = again.IsDead()
	return jobs.Spec{Title: title, Ref: c.Query.Ref, Link: again.Link()}
}
