// Package view has what an operator sees: statuses, messages, groups of dead letters, plans and findings.
//
// They are plain values that do no I/O. Their JSON is what the command prints with --json, so scripts depend on its
// names and order. A field tagged "-" serves only the text for people. Names and bodies are as the broker gave them:
// whoever shows one must escape it.
package view
