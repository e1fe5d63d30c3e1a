// Package messagepages is the console's pages about messages: browsing, dead letters, sessions, sending, and jobs.
//
// No GET touches a message. A POST starts a read, whose result is kept for a while under an id, and redirects to a page
// with that id in its address. So a reload or the back button shows what was read, and a link whose read has gone
// offers to read again. A change applies to messages of such a read, and therefore to none that came after it.
package messagepages

import (
	"context"
	"embed"
	"time"

	"github.com/relbus/relbus/internal/console/jobs"
	"github.com/relbus/relbus/internal/console/shell"
)

//go:embed templates static
var files embed.FS

// The paths below the shell's tabs and sections.
const (
	pathMessage = shell.TabMessages + "/one"
	pathBody    = shell.TabMessages + "/body"
	pathCancel  = shell.TabMessages + "/cancel"
	pathRedrive = shell.TabDead + "/redrive"
	pathPurge   = shell.TabDead + "/purge"
	pathExport  = shell.TabDead + "/export"
	pathEdit    = shell.TabDead + "/edit"
	pathSession = shell.TabSessions + "/one"
	pathState   = shell.TabSessions + "/state"
	pathJob     = shell.SectionJobs + "/one"
	pathStopJob = shell.SectionJobs + "/stop"
	pathJobFile = shell.SectionJobs + "/file"
)

// pageSize is how many messages or sessions a page lists.
const pageSize = 50

// patience is how long a page waits for its read or job, so that a quick one shows no progress at all.
const patience = 700 * time.Millisecond

// The limits of the background work.
var (
	readLimits = jobs.Limits{Running: 4, Kept: 200, Bytes: 128 << 20}
	// Only exports count towards the bytes of jobs, and those are on disk.
	jobLimits  = jobs.Limits{Running: 4, Kept: 100, Bytes: maxExport}
	sendLimits = jobs.Limits{Running: 8, Kept: 1000}
)

// env is what the groups of pages share.
type env struct {
	site      *shell.Site
	templates *shell.Templates
	reads     reads
}

// Register adds the pages to a site. Their background work ends when the site closes.
func Register(site *shell.Site) {
	site.Static(files, "static/*")
	readRunner, jobRunner, sendRunner := jobs.NewRunner(readLimits), jobs.NewRunner(jobLimits), jobs.NewRunner(sendLimits)
	for _, runner := range []*jobs.Runner{readRunner, jobRunner, sendRunner} {
		site.Go(func(ctx context.Context) {
			<-ctx.Done()
			runner.Close()
		})
	}
	e := env{site, site.Templates(files, "templates/*.html", templateFuncs), reads{readRunner}}
	e.reads.register(site)
	browsePages{e}.register()
	sessionPages{e}.register()
	jobPages{e, jobRunner}.register()
	bulkPages{e, jobRunner}.register()
	sendPages{e, sendRunner}.register()
}

// awaitBriefly gives a job a moment to end.
func awaitBriefly(r *shell.Request, job *jobs.Job) jobs.Status {
	ctx, cancel := context.WithTimeout(r.Context(), patience)
	defer cancel()
	return job.Wait(ctx)
}
