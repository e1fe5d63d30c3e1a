// Package terraform lets package topology, and so servicebustest.Load, read
// Terraform's .tf files and folders. Import it for that effect alone:
//
//	import _ "github.com/relbus/relbus/topology/terraform"
//
// It stands apart so that other programs need not compile HashiCorp's HCL
// library. States and plans are JSON, and are read without it.
package terraform

import (
	"github.com/relbus/relbus/topology/internal/terraform"
	"github.com/relbus/relbus/topology/internal/tfconfig"
)

func init() { terraform.ReadConfiguration = tfconfig.Read }
