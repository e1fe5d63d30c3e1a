package metricscmd

import (
	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/cli/command"
)

// Metrics returns the metrics command.
func Metrics(*command.Env) *cobra.Command { return &cobra.Command{Use: "metrics", Hidden: true} }
