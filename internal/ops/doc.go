// Package ops is the base of what an operator can do: a connection that finds entities and limits each wait, and
// errors that say whose fault a failure is. The operations are in the packages below it.
//
// An operation takes a context and plain options, returns values of package view, and reports progress through a
// callback. None prints or asks: one that destroys something first offers a plan or a preview, for its caller to confirm.
package ops
