package movecmd

import (
	"fmt"
	"slices"
	"strings"

	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/cli/terminal"
	"github.com/relbus/relbus/internal/ops/move"
	"github.com/relbus/relbus/internal/view"
)

// printMove gives a row to each source that had anything, and then sums up. Asked has the states that were to move.
func printMove(env *command.Env, result view.Move, asked []move.State) {
	verb, stay := "Moved", "left"
	if result.DryRun {
		verb, stay = "Would move", "would be left"
	}
	var (
		moved, left view.MessageCounts
		states      int
		hasRows     bool
	)
	table := terminal.NewTable("SOURCE", "TARGET", strings.ToUpper(verb), "LEFT")
	for _, e := range result.Entities {
		here := e.Left
		if here == nil {
			here = &view.MessageCounts{}
		}
		for _, state := range move.States() {
			*state.In(&moved) += *state.In(&e.Moved)
			*state.In(&left) += *state.In(here)
		}
		if states += e.SessionStates; e.Moved.Total()+e.SessionStates+here.Total() > 0 {
			table.Add(e.Source.Path, e.Target.Path, describe(e.Moved, e.SessionStates), describe(*here, 0))
			hasRows = true
		}
	}
	if hasRows && len(result.Entities) > 1 {
		table.Print(env.Stdout)
	}
	env.Printf("%s %s", verb, terminal.Count(moved.Total(), "message"))
	if moved.Total() > moved.Active || states > 0 {
		env.Printf(" (%s)", describe(moved, states))
	}
	if e := result.Entities[0]; len(result.Entities) == 1 {
		env.Printf(" from %s to %s", e.Source.Path, e.Target.Path)
	}
	switch isUnasked := func(s move.State) bool { return *s.In(&left) > 0 && !slices.Contains(asked, s) }; {
	case slices.ContainsFunc(move.States(), isUnasked):
		env.Printf("; %s %s: see --state.\n", describe(left, 0), stay)
	case left.Total() > 0:
		env.Printf("; %s %s.\n", describe(left, 0), stay)
	case result.Entities[0].Left != nil:
		env.Printf("; nothing %s.\n", stay)
	default:
		env.Printf(".\n")
	}
	for _, e := range result.Entities {
		for _, o := range e.Obstacles {
			env.Notef("%s %s of %s: %s\n", env.Stderr.Paint(terminal.Yellow, "not moved:"), terminal.Count(o.Count, o.Of), e.Source.Path, o.Reason)
		}
	}
	if result.DryRun {
		env.Notef("Dry run: nothing was changed.\n")
	}
}

// describe leaves out what there is none of.
func describe(c view.MessageCounts, sessionStates int) string {
	var parts []string
	for _, state := range []move.State{move.Active, move.Scheduled, move.Deferred, move.Dead} {
		if n := *state.In(&c); n > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", n, state))
		}
	}
	if sessionStates > 0 {
		parts = append(parts, terminal.Count(sessionStates, "session state"))
	}
	if len(parts) == 0 {
		return "-"
	}
	return strings.Join(parts, ", ")
}
