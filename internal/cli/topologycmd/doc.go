// Package topologycmd has the commands that work on a whole topology, from a file or from the broker:
// check, plan, apply, verify, export, graph and explain.
package topologycmd
