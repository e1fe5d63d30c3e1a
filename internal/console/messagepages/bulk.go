package messagepages

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/relbus/relbus/deadletter"
	"github.com/relbus/relbus/internal/console/jobs"
	"github.com/relbus/relbus/internal/console/shell"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/messages"
	"github.com/relbus/relbus/internal/ops/selector"
	"github.com/relbus/relbus/mapping"
)

// bulkPages asks about work on messages that were read, and starts it as a job.
type bulkPages struct {
	env
	runner *jobs.Runner
}

func (p bulkPages) register() {
	p.site.Change(pathRedrive, p.askRedrive, p.redrive)
	p.site.Change(pathPurge, p.askPurge, p.purge)
	p.site.Change(pathCancel, p.askCancel, p.cancel)
	p.site.Look(pathExport, p.export)
}

// ask completes a question about the choice in the address.
func (p bulkPages) ask(r *shell.Request, part messages.Part, details string, question func(*choice) shell.Confirm) (shell.Response, error) {
	c, err := choose(p.reads, r, part)
	if err != nil {
		return nil, err
	}
	e, err := r.Entity()
	if err != nil {
		return nil, err
	}
	confirm := question(c)
	confirm.Question, confirm.Entity, confirm.Tab, confirm.Cancel = confirm.Button+"?", &e, c.Query.tab(), linkTo(c.Read.Status)
	confirm.Details = p.templates.With(details, c)
	return confirm, nil
}

// start runs a change of a choice once, however often it is posted, and logs how it ends.
func (p bulkPages) start(r *shell.Request, c *choice, verb string, work jobs.Work) (shell.Done, error) {
	spec, log := c.spec(verb), r.Logger()
	spec.Key = verb + " " + c.key
	job, isNew, err := p.runner.Start(spec, func(ctx context.Context, progress ops.Progress) (jobs.Result, error) {
		result, err := work(ctx, progress)
		if ctx.Err() != nil && errors.Is(err, context.Canceled) {
			log("Stopped. "+result.Text, nil)
		} else {
			log(result.Text, err)
		}
		return result, err
	})
	if err != nil {
		return shell.Done{}, err
	}
	if !isNew {
		return shell.Done{Text: "That was started before, and was not started again. To do more, read the messages again.", Next: jobLink(job.ID)}, nil
	}
	return shell.Done{Text: "Started: " + spec.Title + ".", Next: jobLink(job.ID)}, nil
}

func (p bulkPages) askRedrive(r *shell.Request) (shell.Response, error) {
	return p.ask(r, messages.Dead, "redrive-details", func(c *choice) shell.Confirm {
		text := fmt.Sprintf("Each goes back to %v alone, with no failed deliveries and its whole time to live.", c.Query.Ref)
		if c.Query.Ref.Kind == mapping.KindTopic {
			text = fmt.Sprintf("Each is offered to the subscriptions of %v again, and stays here if none takes it.", c.Query.Ref)
		}
		return shell.Confirm{Button: "Redrive " + c.Amount(), Text: text}
	})
}

func (p bulkPages) redrive(r *shell.Request) (shell.Done, error) {
	c, err := choose(p.reads, r, messages.Dead)
	if err != nil {
		return shell.Done{}, err
	}
	var options deadletter.RedriveOptions
	if rate := strings.TrimSpace(r.Form.Get("rate")); rate != "" {
		if options.PerSecond, err = strconv.ParseFloat(rate, 64); err != nil || options.PerSecond <= 0 || math.IsNaN(options.PerSecond) {
			return shell.Done{}, ops.Invalidf("the rate is %.20q: make it a positive number, or leave it empty for no limit", rate)
		}
	}
	letters := c.letters
	return p.start(r, c, "Redrive", func(ctx context.Context, progress ops.Progress) (jobs.Result, error) {
		result, err := letters.Redrive(ctx, p.site.Conn, &options, progress)
		text := outcome("Redrove", result.Redriven, letters.Len()-result.Unrouted, err)
		if result.Unrouted > 0 {
			err = cmp.Or(err, ops.Blockedf("%s stayed, with no subscription to go to", shell.Count(result.Unrouted, "message")))
		}
		return jobs.Result{Text: text}, err
	})
}

func (p bulkPages) askPurge(r *shell.Request) (shell.Response, error) {
	return p.ask(r, messages.Dead, "choice", func(c *choice) shell.Confirm {
		return shell.Confirm{Button: "Purge " + c.Amount(), Text: "A purge deletes for good. To keep a copy, export first.", Destroys: true}
	})
}

func (p bulkPages) purge(r *shell.Request) (shell.Done, error) {
	c, err := choose(p.reads, r, messages.Dead)
	if err != nil {
		return shell.Done{}, err
	}
	letters := c.letters
	return p.start(r, c, "Purge", func(ctx context.Context, progress ops.Progress) (jobs.Result, error) {
		purged, err := letters.Purge(ctx, p.site.Conn, progress)
		return jobs.Result{Text: outcome("Purged", purged, letters.Len(), err)}, err
	})
}

func (p bulkPages) export(r *shell.Request) (shell.Response, error) {
	c, err := choose(p.reads, r, messages.Dead)
	if err != nil {
		return nil, err
	}
	letters := c.letters
	job, _, err := p.runner.Start(c.spec("Export"), func(ctx context.Context, progress ops.Progress) (jobs.Result, error) {
		file, err := newExportFile(maxExport)
		if err != nil {
			return jobs.Result{}, err
		}
		exported, err := letters.Export(ctx, p.site.Conn, file, progress)
		if err != nil {
			file.remove()
			return jobs.Result{Text: "No file was made, and the letters are still there."}, err
		}
		return jobs.Result{Text: outcome("Exported", exported, letters.Len(), nil), Value: file, Bytes: file.Size, Release: file.remove}, nil
	})
	if err != nil {
		return nil, err
	}
	return shell.Redirect(jobLink(job.ID)), nil
}

// outcome says on how many of the letters that it wanted a job has worked.
func outcome(did string, done, wanted int, err error) string {
	switch {
	case done == wanted:
		return fmt.Sprintf("%s %s.", did, shell.Count(done, "dead letter"))
	case err != nil:
		return fmt.Sprintf("%s %s of %s.", did, shell.Number(done), shell.Count(wanted, "dead letter"))
	}
	return fmt.Sprintf("%s %s; %s had gone since the read.", did, shell.Count(done, "dead letter"), shell.Number(wanted-done))
}

func (p bulkPages) askCancel(r *shell.Request) (shell.Response, error) {
	return p.ask(r, messages.Scheduled, "choice", func(c *choice) shell.Confirm {
		return shell.Confirm{Button: "Call off " + c.Amount(), Text: "A message that is called off before it is due reaches no receiver.", Destroys: true}
	})
}

func (p bulkPages) cancel(r *shell.Request) (shell.Done, error) {
	c, err := choose(p.reads, r, messages.Scheduled)
	if err != nil {
		return shell.Done{}, err
	}
	var criteria selector.Criteria
	for _, m := range c.Messages {
		criteria.Sequences = append(criteria.Sequences, m.SequenceNumber)
	}
	s, err := criteria.Compile(time.Now())
	if err != nil {
		return shell.Done{}, err
	}
	ref := c.Query.Ref
	return p.start(r, c, "Call off", func(ctx context.Context, progress ops.Progress) (jobs.Result, error) {
		plan, err := messages.PlanCancel(ctx, p.site.Conn, ref, s, progress)
		if err != nil {
			return jobs.Result{Text: "Nothing was called off."}, err
		}
		cancelled, _, err := plan.Apply(ctx)
		if missed := len(s.Sequences) - cancelled; missed > 0 && err == nil {
			err = ops.Blockedf("%s had come due or been called off before, and may be delivered", shell.Count(missed, "message"))
		}
		return jobs.Result{Text: "Called off " + shell.Count(cancelled, "scheduled message") + "."}, err
	})
}
