package view

import "github.com/relbus/relbus/topology"

// ByKind groups a file's warnings, with the groups in the order of their first.
func ByKind(warnings []topology.Problem) [][]topology.Problem {
	var groups [][]topology.Problem
	positions := map[string]int{}
	for _, warning := range warnings {
		i, ok := positions[warning.Kind]
		if !ok {
			i, groups = len(groups), append(groups, nil)
			positions[warning.Kind] = i
		}
		groups[i] = append(groups[i], warning)
	}
	return groups
}
