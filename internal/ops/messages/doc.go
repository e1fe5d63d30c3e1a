// Package messages sends, peeks at, searches and receives messages for an operator, and cancels scheduled ones.
//
// A message counts as sent once the broker has confirmed it. A received one is removed only after the caller has
// taken it; otherwise it goes back with no delivery counted.
package messages
