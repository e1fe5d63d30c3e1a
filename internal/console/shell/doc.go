// Package shell is what every page of the console stands in: routes, the layout and its stylesheet, drafts of forms,
// error pages and the log of changes. It does not decide who may come in; package access does.
//
// [Site.Read] and [Site.Look] add routes that change nothing. [Site.Change] adds all others: it refuses on a read-only
// site, logs the outcome and answers with a redirect, so that no page can forget one of these.
package shell
