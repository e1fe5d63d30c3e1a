package topology

import (
	"context"
	"errors"
	"slices"

	"github.com/relbus/relbus/topology/internal/terraform"
)

// readTerraform evaluates a folder, or one file of it.
func (r *reader) readTerraform(ctx context.Context, c terraform.Configuration) error {
	if terraform.ReadConfiguration == nil {
		return errors.New(`this program cannot read Terraform's language: add import _ "github.com/relbus/relbus/topology/terraform"`)
	}
	c.VarFiles, c.Vars, c.Tier = r.options.VarFiles, r.options.Parameters, r.options.Tier
	if path := r.options.ParametersFile; path != "" {
		c.VarFiles = append(slices.Clip(c.VarFiles), path)
	}
	findings, err := terraform.ReadConfiguration(ctx, c)
	if err == nil {
		r.readFindings(findings)
	}
	return err
}

func (r *reader) readFindings(findings terraform.Findings) {
	resources := findings.Translate(r.format == Terraform)
	r.failAll(findings.Errors)
	for _, warning := range findings.Warnings {
		r.warn(warning.Kind, warning.At, "%s", warning.Message)
	}
	r.readNamespace(resources)
}

func (r *reader) isTerraform() bool {
	return r.format == Terraform || r.format == TerraformState || r.format == TerraformPlan
}
