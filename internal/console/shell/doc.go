// Package shell is what every page of the console stands in: routes, the layout and its stylesheet, drafts of forms,
// error pages and the log of changes. It does not decide who may come in; package access does.
//
// There are two kinds of route. [Site.Read] answers GET alone. [Site.Change] is the only way to receive a POST, and it
// refuses on a read-only site, logs the outcome and answers with a redirect. So no page can forget one of these.
package shell
