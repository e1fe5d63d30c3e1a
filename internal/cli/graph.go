package cli

import (
	"context"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/view/diagram"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

type graphFlags struct {
	fileFlags
	format string
	only   []string
}

func (a *app) graphCommand() *cobra.Command {
	var f graphFlags
	cmd := &cobra.Command{
		Use:   "graph [FILE]",
		Short: "Draw the exchanges, queues and bindings",
		Long:  "Draw the layout of a FILE, with no broker, or else that of the broker's entities.\n\n" + topologyFileHelp,
		Example: `  relbus graph bus.yaml
  relbus graph --only 'conversions_*' --format mermaid
  relbus graph bus.yaml --format dot | dot -Tsvg > bus.svg`,
		Args: arguments(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error { return a.graph(cmd.Context(), args, &f) },
	}
	f.addFlags(cmd)
	formatFlag(cmd, &f.format, "tree", "mermaid", "dot")
	cmd.Flags().StringArrayVar(&f.only, "only", nil, "draw just the queues and topics that match this `PATTERN`; may be repeated")
	a.jsonFlag(cmd)
	cmd.MarkFlagsMutuallyExclusive("format", "json")
	return cmd
}

func (a *app) graph(ctx context.Context, args []string, f *graphFlags) error {
	definitions, layout, err := a.fileOrBroker(ctx, &f.fileFlags, args)
	if err != nil {
		return err
	}
	g := diagram.New(withoutPlumbing(layout, definitions), func(q routing.Queue) string {
		if exchange, ok := q.Arguments["x-dead-letter-exchange"].(string); ok {
			return exchange
		}
		return naming.DeadLetterExchange(q.Name)
	})
	if len(f.only) > 0 {
		var patterns []namePattern
		for _, text := range f.only {
			patterns = append(patterns, parsePattern(text))
		}
		g = g.From(func(name string) bool {
			return slices.ContainsFunc(patterns, func(p namePattern) bool { return p.MatchString(name) })
		})
		if len(g.Nodes) == 0 {
			return exitf(exitNotFound, "no queue or topic matches %q%s", f.only, didYouMean(f.only[0], entrances(definitions)))
		}
	}
	if a.json {
		return a.printJSON(g)
	}
	draw := map[string]func() string{"tree": g.Tree, "mermaid": g.Mermaid, "dot": g.DOT}[f.format]
	_, err = io.WriteString(a.stdout, draw())
	return err
}

// withoutPlumbing drops the helpers that are declared at first use, such as a schedule's many queues.
func withoutPlumbing(layout routing.Layout, definitions []mapping.Definition) routing.Layout {
	declared := map[string]bool{}
	for _, d := range definitions {
		own, shared := d.Layout()
		for _, exchange := range slices.Concat(own.Exchanges, shared.Exchanges) {
			declared[exchange.Name] = true
		}
		for _, queue := range own.Queues {
			declared[queue.Name] = true
		}
	}
	isPlumbing := func(name string) bool {
		_, isHelper := naming.ParseHelper(name)
		return isHelper && !declared[name]
	}
	layout.Exchanges = slices.DeleteFunc(layout.Exchanges, func(e routing.Exchange) bool { return isPlumbing(e.Name) })
	layout.Queues = slices.DeleteFunc(layout.Queues, func(q routing.Queue) bool { return isPlumbing(q.Name) })
	layout.Bindings = slices.DeleteFunc(layout.Bindings, func(b routing.Binding) bool { return isPlumbing(b.Source) || isPlumbing(b.Destination) })
	return layout
}

// entrances lists what can be sent to: queues and topics, those only implied included.
func entrances(definitions []mapping.Definition) []mapping.Ref {
	var refs []mapping.Ref
	for _, d := range definitions {
		if d.Kind == mapping.KindSubscription {
			d.Ref = mapping.TopicRef(d.Topic)
		}
		refs = append(refs, d.Ref)
	}
	return slices.Compact(refs)
}
