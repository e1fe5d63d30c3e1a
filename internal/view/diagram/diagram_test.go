package diagram_test

import (
	"fmt"
	"testing"

	"github.com/relbus/relbus/internal/view/diagram"
	"github.com/relbus/relbus/routing"
)

func Example() {
	g := diagram.New(routing.Layout{
		Exchanges: []routing.Exchange{{Name: "a_b", Type: routing.Direct}},
		Queues:    []routing.Queue{{Name: "\"]\n<i>\\&"}},
		Bindings:  []routing.Binding{{Source: "a_b", Destination: "\"]\n<i>\\&", Key: "|\x1b"}},
	}, func(routing.Queue) string { return "a_b" })
	fmt.Print(g.Tree(), g.Mermaid(), g.DOT())
	// Output:
	// a_b (direct exchange)
	// └─ [|\x1b] "]\n<i>\& (queue)
	//    └─ dead letters: a_b (direct exchange), as above
	// flowchart LR
	//   n0{{"a_b<br>direct exchange"}}
	//   n1[("#34;#93;#92;n#60;i#62;#92;#38;<br>queue")]
	//   n1 -.-> n0
	//   n0 -->|"#124;#92;x1b"| n1
	// digraph relbus {
	//   rankdir=LR;
	//   n0 [shape=hexagon, label="a_b\ndirect exchange"];
	//   n1 [shape=box, label="\"]\\n<i>\\&amp;\nqueue"];
	//   n1 -> n0 [style=dashed];
	//   n0 -> n1 [label="|\\x1b"];
	// }
}

func TestFromKeepsWhatIsReached(t *testing.T) {
	g := diagram.New(routing.Layout{
		Exchanges: []routing.Exchange{{Name: "a"}, {Name: "b"}},
		Queues:    []routing.Queue{{Name: "q"}, {Name: "r"}},
		Bindings:  []routing.Binding{{Source: "a", Destination: "q"}, {Source: "b", Destination: "q"}, {Source: "b", Destination: "r"}},
	}, func(routing.Queue) string { return "" })
	if got, want := g.From(func(name string) bool { return name == "a" }).Tree(), "a (exchange)\n└─ q (queue)\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
