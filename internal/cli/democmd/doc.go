// Package democmd has the demo command: a tour that declares entities of its own, uses them and removes them.
package democmd
