package arm

import (
	"fmt"
	"hash/fnv"
	"slices"
	"strings"

	"github.com/relbus/relbus/topology/internal/tree"
)

// unknown describes an unresolved value.
type unknown struct {
	// label is a short name for its cause.
	label string
	// fingerprint is the same for two values that are computed in the same way, and so are equal.
	// That is how a module is found by a name with uniqueString in it.
	fingerprint uint64
}

// abandoned is the value of everything once a limit is passed.
var abandoned = &tree.Node{Kind: tree.Unresolved}

func isUnresolved(n *tree.Node) bool { return n.Kind == tree.Unresolved }

func (x *expansion) unresolved(at *tree.Location, label, format string, args ...any) *tree.Node {
	n := &tree.Node{Kind: tree.Unresolved, Text: fmt.Sprintf(format, args...), At: at}
	x.spend(at, valueCost+len(n.Text))
	x.unknowns[n] = unknown{label, fingerprintOf(label)}
	return n
}

// derivedFrom is the result of a call that is unresolved because source is.
func (c *call) derivedFrom(source *tree.Node) *tree.Node {
	if source = whole(source); !c.spend(c.at, valueCost*(1+len(c.args))) {
		return abandoned
	}
	inputs := []string{strings.ToLower(c.name)}
	for _, argument := range c.args {
		inputs = append(inputs, c.identityOf(argument))
	}
	n := &tree.Node{Kind: tree.Unresolved, Text: source.Text, At: source.At}
	c.unknowns[n] = unknown{c.unknowns[source].label, fingerprintOf(inputs...)}
	return n
}

func fingerprintOf(inputs ...string) uint64 {
	hash := fnv.New64a()
	for _, input := range inputs {
		fmt.Fprint(hash, input, "\x00")
	}
	return hash.Sum64()
}

// identityOf is a text in lower case, with a fingerprint for each unknown piece.
func (x *expansion) identityOf(n *tree.Node) string {
	var text strings.Builder
	for _, piece := range pieces(n) {
		if piece.Kind == tree.Unresolved {
			fmt.Fprintf(&text, "<%x>", x.unknowns[piece].fingerprint)
		} else {
			text.WriteString(strings.ToLower(piece.Text))
		}
	}
	x.spend(n.At, text.Len())
	return text.String()
}

// pieces returns the known and unknown parts of a text. Its namespace is often
// the only part of a resource's name that is unknown, and the rest is all we need.
func pieces(n *tree.Node) []*tree.Node {
	if n.Kind == tree.Unresolved && len(n.Items) > 0 {
		return n.Items
	}
	return []*tree.Node{n}
}

// whole drops what is known of an unresolved text, for a use that does not keep it.
func whole(n *tree.Node) *tree.Node {
	if i := slices.IndexFunc(pieces(n), isUnresolved); i >= 0 {
		return pieces(n)[i]
	}
	return n
}

// isSomething reports whether an unresolved text is known not to be empty.
func isSomething(n *tree.Node) bool {
	return n.Kind == tree.Unresolved && slices.ContainsFunc(n.Items, func(piece *tree.Node) bool { return piece.IsScalar() && piece.Text != "" })
}

// firstUnresolved returns an unresolved value in n, or nil.
func firstUnresolved(n *tree.Node) *tree.Node {
	if n.Kind == tree.Unresolved {
		return n
	}
	for _, member := range n.Members() {
		if found := firstUnresolved(member); found != nil {
			return found
		}
	}
	return nil
}
