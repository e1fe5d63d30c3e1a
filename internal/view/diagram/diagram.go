// Package diagram draws exchanges, queues and bindings. Any name stays text in each of its notations.
package diagram

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/routing"
)

// Node is an exchange or a queue.
type Node struct {
	ID string `json:"id"`
	// Kind is "exchange" or "queue".
	Kind string `json:"kind"`
	Name string `json:"name"`
	// Type is the exchange's or the queue's type, if that is known.
	Type string `json:"type,omitempty"`
	// Missing says that the broker lacks it. Only [Needed] sets it.
	Missing bool `json:"-"`
}

// Edge is a binding, or the way of a queue's dead letters.
type Edge struct {
	From string `json:"from"`
	To   string `json:"to"`
	// Kind is "binding" or "dead-letter".
	Kind string `json:"kind"`
	// Label says what the binding selects.
	Label string `json:"label,omitempty"`
	// Missing says that the broker lacks it. Only [Needed] sets it.
	Missing bool `json:"-"`
}

const deadLetter = "dead-letter"

// Graph is a layout, ready to be drawn.
type Graph struct {
	Nodes []Node `json:"nodes"`
	Edges []Edge `json:"edges"`
}

// New makes the graph of a layout. deadExchange names the exchange that takes a queue's dead letters.
func New(layout routing.Layout, deadExchange func(routing.Queue) string) Graph {
	g := Graph{Nodes: []Node{}, Edges: []Edge{}}
	exchanges, queues := map[string]Node{}, map[string]Node{}
	add := func(kind, name, nodeType string) Node {
		n := Node{ID: "n" + strconv.Itoa(len(g.Nodes)), Kind: kind, Name: name, Type: nodeType}
		g.Nodes = append(g.Nodes, n)
		return n
	}
	for _, e := range layout.Exchanges {
		exchanges[e.Name] = add("exchange", e.Name, string(e.Type))
	}
	for _, q := range layout.Queues {
		queueType, _ := q.Arguments["x-queue-type"].(string)
		queues[q.Name] = add("queue", q.Name, queueType)
		if target, ok := exchanges[deadExchange(q)]; ok {
			g.Edges = append(g.Edges, Edge{From: queues[q.Name].ID, To: target.ID, Kind: deadLetter})
		}
	}
	for _, b := range layout.Bindings {
		from, to := exchanges[b.Source], queues[b.Destination]
		if b.ToExchange {
			if _, ok := exchanges[b.Destination]; !ok { // A target of forwarding that is defined elsewhere.
				exchanges[b.Destination] = add("exchange", b.Destination, "")
			}
			to = exchanges[b.Destination]
		}
		if from.ID != "" && to.ID != "" {
			g.Edges = append(g.Edges, Edge{From: from.ID, To: to.ID, Kind: "binding", Label: selects(routing.ExchangeType(from.Type), b)})
		}
	}
	return g
}

func selects(exchange routing.ExchangeType, b routing.Binding) string {
	switch exchange {
	case routing.Fanout, routing.ConsistentHash:
		return ""
	case routing.Headers:
		return wire.ParseMatchArguments(b.Arguments).String()
	default:
		return b.Key
	}
}

// From keeps what can be reached from the exchanges that isRoot accepts.
func (g Graph) From(isRoot func(exchange string) bool) Graph {
	out, reached := g.edgesByNode(), map[string]bool{}
	var visit func(id string)
	visit = func(id string) {
		if !reached[id] {
			reached[id] = true
			for _, e := range out[id] {
				visit(e.To)
			}
		}
	}
	for _, n := range g.Nodes {
		if n.Kind == "exchange" && isRoot(n.Name) {
			visit(n.ID)
		}
	}
	return Graph{
		slices.DeleteFunc(slices.Clone(g.Nodes), func(n Node) bool { return !reached[n.ID] }),
		slices.DeleteFunc(slices.Clone(g.Edges), func(e Edge) bool { return !reached[e.From] }),
	}
}

func (g Graph) edgesByNode() map[string][]Edge {
	out := map[string][]Edge{}
	for _, e := range g.Edges {
		out[e.From] = append(out[e.From], e)
	}
	return out
}

// visible writes what does not print as Go would escape it.
func visible(text string) string {
	var b strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return b.String()
}

func (n Node) caption() string { return strings.TrimSpace(n.Type + " " + n.Kind) }

// Tree draws the graph for a terminal. A node that has been drawn is not expanded again.
func (g Graph) Tree() string {
	nodes, out, isTarget, drawn := map[string]Node{}, g.edgesByNode(), map[string]bool{}, map[string]bool{}
	for _, n := range g.Nodes {
		nodes[n.ID] = n
	}
	for _, e := range g.Edges {
		isTarget[e.To] = true
	}
	var (
		b    strings.Builder
		draw func(n Node, lead, indent string)
	)
	draw = func(n Node, lead, indent string) {
		fmt.Fprintf(&b, "%s%s (%s)", lead, visible(n.Name), visible(n.caption()))
		if drawn[n.ID] {
			b.WriteString(", as above\n")
			return
		}
		drawn[n.ID] = true
		b.WriteString("\n")
		for i, e := range out[n.ID] {
			branch, below := "├─ ", "│  "
			if i == len(out[n.ID])-1 {
				branch, below = "└─ ", "   "
			}
			if e.Kind == deadLetter {
				branch += "dead letters: "
			} else if e.Label != "" {
				branch += "[" + visible(e.Label) + "] "
			}
			draw(nodes[e.To], indent+branch, indent+below)
		}
	}
	for _, rootsOnly := range []bool{true, false} { // The second round finds circles.
		for _, n := range g.Nodes {
			if !drawn[n.ID] && (!rootsOnly || !isTarget[n.ID]) {
				draw(n, "", "")
			}
		}
	}
	return b.String()
}

// Mermaid writes the graph as a Mermaid flowchart.
func (g Graph) Mermaid() string {
	var b strings.Builder
	b.WriteString("flowchart LR\n")
	for _, n := range g.Nodes {
		shape := `  %s{{"%s<br>%s"}}`
		if n.Kind == "queue" {
			shape = `  %s[("%s<br>%s")]`
		}
		fmt.Fprintf(&b, shape+"\n", n.ID, mermaidText(n.Name), mermaidText(n.caption()))
	}
	for _, e := range g.Edges {
		arrow := "-->"
		if e.Kind == deadLetter {
			arrow = "-.->"
		} else if e.Label != "" {
			arrow = `-->|"` + mermaidText(e.Label) + `"|`
		}
		fmt.Fprintf(&b, "  %s %s %s\n", e.From, arrow, e.To)
	}
	return b.String()
}

// mermaidText writes punctuation as entity codes, since a label may hold HTML, Markdown and directives.
func mermaidText(text string) string {
	var b strings.Builder
	runes := []rune(visible(text))
	isWord := func(i int) bool {
		return i >= 0 && i < len(runes) && (unicode.IsLetter(runes[i]) || unicode.IsDigit(runes[i]))
	}
	for i, r := range runes {
		// Inside a word, Markdown makes nothing of these three.
		if isWord(i) || r == ' ' && isWord(i-1) || strings.ContainsRune("_-.", r) && isWord(i-1) && isWord(i+1) {
			b.WriteRune(r)
		} else {
			fmt.Fprintf(&b, "#%d;", r)
		}
	}
	return b.String()
}

// dotEscaper also escapes "&", since Graphviz reads HTML entities in any label.
var dotEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "&", "&amp;")

// DOT writes the graph for Graphviz.
func (g Graph) DOT() string {
	text := func(s string) string { return dotEscaper.Replace(visible(s)) }
	var b strings.Builder
	b.WriteString("digraph relbus {\n  rankdir=LR;\n")
	for _, n := range g.Nodes {
		shape := "hexagon"
		if n.Kind == "queue" {
			shape = "box"
		}
		fmt.Fprintf(&b, "  %s [shape=%s, label=\"%s\\n%s\"];\n", n.ID, shape, text(n.Name), text(n.caption()))
	}
	for _, e := range g.Edges {
		attributes := ""
		if e.Kind == deadLetter {
			attributes = " [style=dashed]"
		} else if e.Label != "" {
			attributes = ` [label="` + text(e.Label) + `"]`
		}
		fmt.Fprintf(&b, "  %s -> %s%s;\n", e.From, e.To, attributes)
	}
	return b.String() + "}\n"
}
