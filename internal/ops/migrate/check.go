package migrate

import (
	"context"
	"errors"

	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/topology"
)

// Check reads a topology file, with no broker. The file's faults are part of the result; an error means that it could not be read.
func Check(ctx context.Context, path string, options *topology.Options) (view.FileCheck, error) {
	file, err := topology.LoadContext(ctx, path, options)
	if faults, ok := errors.AsType[*topology.Error](err); ok {
		return view.FileCheck{Format: faults.Format, Errors: view.OrEmpty(faults.Problems), Warnings: view.OrEmpty(faults.Warnings)}, nil
	} else if err != nil {
		return view.FileCheck{}, err
	}
	return checked(file), nil
}

func checked(file *topology.File) view.FileCheck {
	kinds := map[mapping.Kind]int{}
	for _, e := range file.Topology {
		kinds[e.Definition().Kind]++
	}
	return view.FileCheck{
		Format: file.Format, Topics: kinds[mapping.KindTopic], Subscriptions: kinds[mapping.KindSubscription], Queues: kinds[mapping.KindQueue],
		Errors: []topology.Problem{}, Warnings: view.OrEmpty(file.Warnings),
	}
}
