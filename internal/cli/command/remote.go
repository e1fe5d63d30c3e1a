package command

import (
	"crypto/tls"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/relbus/relbus/internal/ops"
)

// variablePrefix starts an argument that names the variable which holds a connection string.
const variablePrefix = "env:"

// Remote holds the flags about a namespace or a second broker that a command reads from.
type Remote struct{ CAFile string }

// AddFlags gives a command --from-ca-file.
func (r *Remote) AddFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&r.CAFile, "from-ca-file", "", "trust the certificates in this PEM `FILE` for the namespace or broker that is read from")
}

// TLS returns nil to trust the system's certificates.
func (r *Remote) TLS() (*tls.Config, error) {
	if r.CAFile == "" {
		return nil, nil
	}
	config, err := loadCAFile(r.CAFile)
	if err != nil {
		return nil, fmt.Errorf("--from-ca-file: %w", err)
	}
	return config, nil
}

// NamesVariable reports whether an argument has the form env:NAME.
func NamesVariable(arg string) bool { return strings.HasPrefix(arg, variablePrefix) }

// Secret returns an argument, or for env:NAME that variable's value, which stays out of process lists.
func Secret(env *Env, arg string) (string, error) {
	name, ok := strings.CutPrefix(arg, variablePrefix)
	switch {
	case !ok:
		return arg, nil
	case name == "" || strings.ContainsAny(name, "=:;/ "): // The shell has put the value in its place.
		return "", ops.Invalidf("env: takes the name of a variable with no $ before it, as in env:AZURE")
	case strings.TrimSpace(env.Getenv(name)) == "":
		return "", ops.Invalidf("the variable %s is empty or not exported: put the connection string in it", name)
	}
	return env.Getenv(name), nil
}
