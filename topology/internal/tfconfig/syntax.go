package tfconfig

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"

	"github.com/relbus/relbus/topology/internal/tree"
)

// parseFile parses HCL, or Terraform's JSON form of it.
func parseFile(name, text string) (*hclsyntax.Body, *tree.Error) {
	if isJSON(name) {
		root, fault := tree.ParseJSON(name, text)
		if fault != nil {
			return nil, fault
		}
		return fromJSON(root)
	}
	tokens, _ := hclsyntax.LexConfig([]byte(text), name, hcl.InitialPos) // The parser reports the same faults.
	if fault := checkNesting(tokens); fault != nil {
		return nil, fault
	}
	file, diagnostics := hclsyntax.ParseConfig([]byte(text), name, hcl.InitialPos)
	if diagnostics.HasErrors() {
		return nil, faultOf(diagnostics, name)
	}
	body, _ := file.Body.(*hclsyntax.Body)
	return body, nil
}

func isJSON(name string) bool { return strings.HasSuffix(strings.ToLower(name), ".json") }

func parseTemplate(name, text string, start hcl.Pos) (hclsyntax.Expression, *tree.Error) {
	return parseWith(hclsyntax.LexTemplate, hclsyntax.ParseTemplate, name, text, start)
}

func parseExpression(name, text string, start hcl.Pos) (hclsyntax.Expression, *tree.Error) {
	return parseWith(hclsyntax.LexExpression, hclsyntax.ParseExpression, name, text, start)
}

func parseWith(
	lex func([]byte, string, hcl.Pos) (hclsyntax.Tokens, hcl.Diagnostics),
	parse func([]byte, string, hcl.Pos) (hclsyntax.Expression, hcl.Diagnostics),
	name, text string, start hcl.Pos,
) (hclsyntax.Expression, *tree.Error) {
	tokens, _ := lex([]byte(text), name, start)
	if fault := checkNesting(tokens); fault != nil {
		return nil, fault
	}
	e, diagnostics := parse([]byte(text), name, start)
	if diagnostics.HasErrors() {
		return nil, faultOf(diagnostics, name)
	}
	return e, nil
}

// checkNesting comes before the parser, which recurses with no limit: at each bracket, and at each link of a chain such as !!!a.
func checkNesting(tokens hclsyntax.Tokens) *tree.Error {
	chains := []int{0} // The length of the chain so far, at each open bracket.
	for _, token := range tokens {
		last := len(chains) - 1
		switch token.Type {
		case hclsyntax.TokenTemplateControl:
			chains[last]++
			fallthrough
		case hclsyntax.TokenOBrace, hclsyntax.TokenOBrack, hclsyntax.TokenOParen, hclsyntax.TokenOQuote, hclsyntax.TokenOHeredoc, hclsyntax.TokenTemplateInterp:
			chains = append(chains, 0)
		case hclsyntax.TokenCBrace, hclsyntax.TokenCBrack, hclsyntax.TokenCParen, hclsyntax.TokenCQuote, hclsyntax.TokenCHeredoc, hclsyntax.TokenTemplateSeqEnd:
			chains = chains[:max(1, last)]
		case hclsyntax.TokenBang, hclsyntax.TokenMinus, hclsyntax.TokenQuestion, hclsyntax.TokenStar:
			chains[last]++
		case hclsyntax.TokenComma, hclsyntax.TokenEqual:
			chains[last] = 0
		default:
		}
		if len(chains) > MaxNesting {
			return tree.Errorf(locate(token.Range, ""), "brackets and quotes nest more than %d deep, which is the limit", MaxNesting)
		} else if chains[len(chains)-1] > MaxDepth {
			return tree.Errorf(locate(token.Range, ""), "an expression has more than %d operators in a row, which is the limit", MaxDepth)
		}
	}
	return nil
}

// faultOf gives the first error. Those after it mostly follow from it.
func faultOf(diagnostics hcl.Diagnostics, file string) *tree.Error {
	d := diagnostics[max(0, slices.IndexFunc(diagnostics, func(d *hcl.Diagnostic) bool { return d.Severity == hcl.DiagError }))]
	text := strings.TrimSuffix(d.Summary+": "+d.Detail, ": ")
	words := strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
	return tree.Errorf(locate(*cmp.Or(d.Subject, &hcl.Range{Filename: file}), ""), "%.400s", strings.Join(words, " "))
}

func errorAt(at hcl.Range, format string, args ...any) hcl.Diagnostics {
	return hcl.Diagnostics{{Severity: hcl.DiagError, Summary: fmt.Sprintf(format, args...), Subject: &at}}
}

// member is where an attribute, or the first nested block of a type, is written.
type member struct {
	name       string
	key, value hcl.Range
}

// metaArguments steer Terraform, and are no part of a resource.
var metaArguments = []string{"count", "for_each", "depends_on", "provider", "lifecycle", "provisioner", "connection", "timeouts"}

// members lists what a body sets, in the order of the file.
func members(body *hclsyntax.Body) []member {
	var all []member
	for name, attribute := range body.Attributes {
		all = append(all, member{name, attribute.NameRange, attribute.Expr.Range()})
	}
	seen := map[string]bool{}
	for _, b := range body.Blocks {
		if name := blockName(b); !seen[name] && body.Attributes[name] == nil {
			seen[name], all = true, append(all, member{name, b.TypeRange, b.TypeRange})
		}
	}
	slices.SortFunc(all, func(a, b member) int {
		return cmp.Or(cmp.Compare(a.key.Start.Line, b.key.Start.Line), cmp.Compare(a.key.Start.Column, b.key.Start.Column), cmp.Compare(a.name, b.name))
	})
	return all
}

// blockName is a nested block's type, or the type of those that it makes.
func blockName(b *hclsyntax.Block) string {
	if b.Type == "dynamic" && len(b.Labels) == 1 {
		return b.Labels[0]
	}
	return b.Type
}
