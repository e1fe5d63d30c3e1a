package messagepages

import (
	"context"

	"github.com/relbus/relbus/internal/console/jobs"
	"github.com/relbus/relbus/internal/console/shell"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/mapping"
)

const (
	// readField is the part of an address that names a read.
	readField = "read"
	// maxLink leaves room for the other headers of a request.
	maxLink = 32 << 10
)

var errReadGone = ops.NotFoundf("the console no longer keeps the messages as they were read: go back, and read them again")

// reads runs what looks at messages, and keeps what it has found.
type reads struct{ runner *jobs.Runner }

func (rs reads) register(site *shell.Site) {
	site.Look(shell.TabMessages+"/stop", func(r *shell.Request) (shell.Response, error) {
		job := rs.runner.Find(r.Form.Get(readField))
		if job == nil {
			return nil, errReadGone
		}
		job.Stop()
		return shell.Redirect(linkTo(job.Status())), nil
	})
}

// start begins a read for the page at link, which has a query, and sends the browser there.
func (rs reads) start(ref mapping.Ref, link string, work jobs.Work) (shell.Response, error) {
	if len(link) > maxLink {
		return nil, ops.Invalidf("that reason or id is too long for an address: search for a part of it as text")
	}
	job, _, err := rs.runner.Start(jobs.Spec{Ref: ref, Link: link}, work)
	if err != nil {
		return nil, err
	}
	return shell.Redirect(linkTo(job.Status())), nil
}

// keep holds bytes among the reads, and returns their id. The same key has the same id.
func (rs reads) keep(ctx context.Context, key, bytes string) (id string, err error) {
	job, _, err := rs.runner.Start(jobs.Spec{Key: key}, func(context.Context, ops.Progress) (jobs.Result, error) {
		return jobs.Result{Value: bytes, Bytes: len(bytes)}, nil
	})
	if err != nil {
		return "", err
	}
	return job.Wait(ctx).ID, nil
}

// kept returns the bytes that keep was given.
func (rs reads) kept(id string) (bytes string, ok bool) {
	if job := rs.runner.Find(id); job != nil {
		bytes, ok = job.Status().Value.(string)
	}
	return bytes, ok
}

// link is the address of the page that shows a read, or "" if that is no longer kept.
func (rs reads) link(id string) string {
	if job := rs.runner.Find(id); job != nil {
		return linkTo(job.Status())
	}
	return ""
}

func linkTo(read jobs.Status) string { return read.Link + "&" + readField + "=" + read.ID }

// reading is the read that an address names. Its State is empty if there is none.
type reading struct {
	jobs.Status
	// IsGone says that the address names one that is no longer kept.
	IsGone bool
}

// IsLive reports whether the page should ask again.
func (r reading) IsLive() bool { return isLive(r.Status) }

// find gives the read in the address a moment to end.
func (rs reads) find(r *shell.Request, ref mapping.Ref) reading {
	job := rs.runner.Find(r.Form.Get(readField))
	if job == nil || job.Status().Ref != ref {
		return reading{IsGone: r.Form.Has(readField)}
	}
	return reading{Status: awaitBriefly(r, job)}
}

// findFor is find for a page that can show only a read that was made for it.
func (rs reads) findFor(r *shell.Request, ref mapping.Ref, link string) reading {
	read := rs.find(r, ref)
	if read.State != "" && read.Link != link {
		return reading{}
	}
	return read
}

// listing returns the messages that were read for the address. It needs no broker.
func (rs reads) listing(r *shell.Request) (reading, *listing, error) {
	ref, err := r.Ref()
	if err != nil {
		return reading{}, nil, err
	}
	read := rs.find(r, ref)
	l, ok := read.Value.(*listing)
	if !ok {
		return read, nil, errReadGone
	}
	return read, l, nil
}
