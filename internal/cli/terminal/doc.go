// Package terminal writes the command's output: text, tables, messages, JSON and a progress bar.
//
// Names and bodies come from the broker and may hold escape sequences. So all that is printed for people is cleaned
// of control characters first, unless its type is [Safe].
package terminal
