package messagepages

import (
	"slices"

	"github.com/relbus/relbus/internal/console/jobs"
	"github.com/relbus/relbus/internal/console/shell"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/mapping"
)

// jobPages lists the jobs, and shows and stops one.
type jobPages struct {
	env
	runner *jobs.Runner
}

func (p jobPages) register() {
	p.site.Read(shell.SectionJobs, p.showList)
	p.site.Read(pathJob, p.showJob)
	p.site.Read(pathJobFile, p.downloadFile)
	p.site.Look(pathStopJob, p.stop) // A read-only site has only exports to stop.
}

func jobLink(id string) string { return shell.URL(pathJob, mapping.Ref{}, "id", id) }

func isLive(s jobs.Status) bool { return s.State == jobs.Running || s.State == jobs.Stopping }

func (p jobPages) find(r *shell.Request) (*jobs.Job, error) {
	if job := p.runner.Find(r.Form.Get("id")); job != nil {
		return job, nil
	}
	return nil, ops.NotFoundf("the console has no such job: it keeps the latest %d, and %s of exports, until it stops", jobLimits.Kept, shell.Bytes(jobLimits.Bytes))
}

func (p jobPages) showList(*shell.Request) (shell.Response, error) {
	all := p.runner.All()
	data := struct {
		Jobs   []jobs.Status
		IsLive bool
	}{all, slices.ContainsFunc(all, isLive)}
	return shell.Page{Title: "Jobs", Section: shell.SectionJobs, Body: p.templates.With("jobs.html", data)}, nil
}

func (p jobPages) showJob(r *shell.Request) (shell.Response, error) {
	job, err := p.find(r)
	if err != nil {
		return nil, err
	}
	status := awaitBriefly(r, job)
	return shell.Page{Title: status.Title, Section: shell.SectionJobs, Body: p.templates.With("job.html", status)}, nil
}

func (p jobPages) stop(r *shell.Request) (shell.Response, error) {
	job, err := p.find(r)
	if err != nil {
		return nil, err
	}
	if job.Stop() {
		r.Logger()("Stopping: "+job.Status().Title+".", nil)
	}
	return shell.Redirect(jobLink(job.ID)), nil
}

func (p jobPages) downloadFile(r *shell.Request) (shell.Response, error) {
	job, err := p.find(r)
	if err != nil {
		return nil, err
	}
	status := job.Status()
	file, ok := status.Value.(*exportFile)
	if !ok {
		return nil, ops.NotFoundf("that job has made no file")
	}
	return shell.Download{Name: "dead-letters-" + status.Started.UTC().Format("20060102-150405") + ".jsonl", Write: file.copyTo}, nil
}
