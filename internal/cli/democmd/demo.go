package democmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/google/uuid"
	"github.com/spf13/cobra"

	"github.com/relbus/relbus/deadletter"
	"github.com/relbus/relbus/internal/cli/command"
	"github.com/relbus/relbus/internal/cli/terminal"
	"github.com/relbus/relbus/internal/ops"
	"github.com/relbus/relbus/internal/ops/status"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/routing"
	"github.com/relbus/relbus/servicebus"
)

// demoJob is a document to convert. A locked one fails until its password is known.
type demoJob struct {
	document, priority string
	locked             bool
}

var demoJobs = []demoJob{
	{document: "contract.docx", priority: "high"},
	{document: "minutes.docx", priority: "normal"},
	{document: "payroll.xlsx", priority: "high", locked: true},
	{document: "slides.pptx", priority: "normal"},
	{document: "memo.msg", priority: "normal"},
	{document: "archive.pst", priority: "low"},
}

// demo is one run of the tour. Its entities have default settings, so that nothing is stored for them.
type demo struct {
	*command.Env
	conn   ops.Conn
	client *servicebus.Client

	topic, queue string
	// readers are the subscriptions and then the queue.
	readers       []*demoReader
	passwordKnown bool
	chapters      int
}

type demoReader struct {
	mapping.Definition
	label, selects string
	// converts is false for those that only take note of a message.
	converts  bool
	completed []string
	failures  int
}

// Demo returns the command that runs the tour.
func Demo(env *command.Env) *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Take a short tour, with or without a broker",
		Long: `Declare a document-conversion topology, send jobs, let one fail into the dead-letter queue, and redrive it.
With no connection given it runs offline. On a broker it touches only entities of its own, and removes them.`,
		Example: `  relbus demo
  relbus demo --url amqp://guest:guest@localhost:5672/`,
		Args: command.Arguments(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			env.DefaultTo("memory://demo")
			client, err := env.Client()
			if err != nil {
				return err
			}
			return newDemo(env, client).run(cmd.Context())
		},
	}
}

func newDemo(env *command.Env, client *servicebus.Client) *demo {
	prefix := "demo-" + uuid.NewString()[:8] + "-"
	d := &demo{Env: env, conn: env.Conn(), client: client, topic: prefix + "conversions", queue: prefix + "results"}
	audit := servicebus.Subscription{Topic: d.topic, Name: "Audit"}
	d.readers = []*demoReader{{Definition: audit.Definition(), label: audit.Name, selects: "every job"}}
	for i, value := range []string{"high", "normal", "low"} {
		agent := servicebus.FilteredSubscription{Topic: d.topic, Name: fmt.Sprint("Priority", i+1), Value: value}
		d.readers = append(d.readers, &demoReader{Definition: agent.Definition(), label: agent.Name, selects: fmt.Sprintf("jobs with subject %q", value), converts: true})
	}
	d.readers = append(d.readers, &demoReader{Definition: servicebus.Queue{Name: d.queue}.Definition(), label: "results"})
	return d
}

func (d *demo) topology() servicebus.Topology {
	topology := servicebus.Topology{servicebus.Topic{Name: d.topic}}
	for _, r := range d.readers {
		topology = append(topology, r.Definition)
	}
	return topology
}

func (d *demo) run(ctx context.Context) (err error) {
	// Fail before there is anything to tidy up, if the broker cannot be reached.
	if _, err := d.conn.Describe(ctx, mapping.TopicRef(d.topic)); ops.FailureOf(err) != ops.NotFound {
		return cmp.Or(err, fmt.Errorf("%q exists already: run the demo again", d.topic))
	}
	e, err := d.conn.Endpoint()
	if err != nil {
		return err
	}
	if e.Memory != "" {
		d.Printf("Running offline, in memory. Pass --url to run the same on RabbitMQ.\n")
	} else {
		d.Printf("Running on %s, with entities of its own.\n", e)
	}

	defer func() { err = d.tidyUp(ctx, err) }()
	for _, chapter := range []func(context.Context) error{d.declare, d.showLayout, d.sendJobs, d.convert, d.redrive, d.showTotals} {
		if err := cmp.Or(ctx.Err(), d.Stdout.Err()); err != nil {
			return err
		}
		if err := chapter(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (d *demo) chapter(title string) {
	d.chapters++
	d.Printf("\n%s\n", d.Stdout.Paint(terminal.Bold, fmt.Sprintf("%d. %s", d.chapters, title)))
}

func (d *demo) printTable(t *terminal.Table) {
	t.Indent = "   "
	t.Print(d.Stdout)
}

func (d *demo) declare(ctx context.Context) error {
	d.chapter("Declare a topic, four subscriptions and a queue")
	// An interrupt waits for this, so that nothing is declared behind the tidying up.
	ctx, cancel := d.conn.LastStep(ctx)
	defer cancel()
	if err := d.client.Ensure(ctx, d.topology(), nil); err != nil {
		return err
	}
	t := terminal.NewTable()
	t.Add("topic", d.topic)
	for _, r := range d.readers {
		if r.Kind == mapping.KindSubscription {
			t.Add("  subscription", r.label+" gets "+r.selects)
		}
	}
	t.Add("queue", d.queue)
	d.printTable(t)
	d.Printf("   The filter values are invented for this demo.\n")
	return nil
}

func (d *demo) showLayout(context.Context) error {
	d.chapter("What that is in RabbitMQ")
	layout, err := mapping.Expand(d.topology())
	if err != nil {
		return err
	}
	for _, root := range []string{d.topic, d.queue} {
		d.printExchange(layout, root, "   ", "   ")
	}
	d.Printf("   Each queue Q also has an exchange Q-DLE and a queue Q-DLQ, for its dead letters.\n")
	d.Printf("   In all: %s, %s and %s.\n", terminal.Count(len(layout.Exchanges), "exchange"), terminal.Count(len(layout.Queues), "queue"), terminal.Count(len(layout.Bindings), "binding"))
	return nil
}

func (d *demo) printExchange(layout routing.Layout, name, lead, indent string) {
	exchange := layout.Exchanges[slices.IndexFunc(layout.Exchanges, func(e routing.Exchange) bool { return e.Name == name })]
	d.Printf("%s%s %s\n", lead, d.Stdout.Paint(terminal.Faint, fmt.Sprint(exchange.Type, " exchange")), name)
	bindings := slices.DeleteFunc(slices.Clone(layout.Bindings), func(b routing.Binding) bool { return b.Source != name })
	for i, b := range bindings {
		branch, below := "├─ ", "│  "
		if i == len(bindings)-1 {
			branch, below = "└─ ", "   "
		}
		if b.ToExchange {
			d.printExchange(layout, b.Destination, indent+branch, indent+below)
			continue
		}
		key := ""
		if b.Key != "" {
			key = fmt.Sprintf("  (key %q)", b.Key)
		}
		d.Printf("%s%s %s%s\n", indent+branch, d.Stdout.Paint(terminal.Faint, "queue"), b.Destination, key)
	}
}

func (d *demo) showTotals(context.Context) error {
	d.chapter("What each one received")
	t := terminal.NewTable("ENTITY", "COMPLETED", "FAILED", "DOCUMENTS")
	for _, r := range d.readers {
		t.Add(r.label, len(r.completed), r.failures, terminal.Shorten(strings.Join(r.completed, ", "), 90))
	}
	d.printTable(t)
	return nil
}

// tidyUp removes the demo's entities, whatever ended it.
func (d *demo) tidyUp(ctx context.Context, cause error) error {
	for _, entity := range slices.Backward(d.topology()) {
		step, cancel := d.conn.LastStep(ctx)
		err := d.client.Delete(step, entity)
		cancel()
		if err != nil && ops.FailureOf(err) != ops.NotFound {
			d.Notef("Some of the demo's entities may be left. Remove them with: relbus prune '%s*'\n", strings.TrimSuffix(d.queue, "results"))
			return errors.Join(cause, err)
		}
	}
	d.Printf("\nRemoved the demo's entities.\n")
	return cause
}

func (d *demo) sendJobs(ctx context.Context) error {
	d.chapter(fmt.Sprintf("Send %s to the topic", terminal.Count(len(demoJobs), "job")))
	t := terminal.NewTable("DOCUMENT", "SUBJECT")
	for _, job := range demoJobs {
		m := &servicebus.Message{Subject: &job.priority, Body: []byte(job.document), ApplicationProperties: map[string]any{"locked": job.locked}}
		if err := d.sendTo(ctx, d.topic, m); err != nil {
			return err
		}
		t.Add(job.document, job.priority)
	}
	d.printTable(t)
	return nil
}

func (d *demo) sendTo(ctx context.Context, queueOrTopic string, m *servicebus.Message) error {
	sender, err := d.client.NewSender(queueOrTopic, nil)
	if err != nil {
		return err
	}
	ctx, cancel := d.conn.LastStep(ctx)
	defer cancel()
	return sender.SendMessage(ctx, m, nil)
}

func (d *demo) convert(ctx context.Context) error {
	d.chapter("Convert the documents, and report each to the queue")
	return d.workAll(ctx)
}

func (d *demo) redrive(ctx context.Context) error {
	d.chapter("Read the dead letter, supply the password, and redrive it")
	d.passwordKnown = true
	for _, r := range d.readers {
		dead, err := deadletter.New(d.client, r.Definition, &deadletter.Options{StepTimeout: d.conn.Timeout})
		if err != nil {
			return err
		}
		for letter, err := range dead.List(ctx, nil) {
			if err != nil {
				return err
			}
			d.Printf("   %-9s  has the dead letter %s: %s\n", r.label, letter.Body, letter.Reason)
		}
		result, err := dead.Redrive(ctx, nil, nil)
		if err != nil {
			return err
		}
		if result.Redriven > 0 {
			d.Printf("   %-9s  gets %s back; the other subscriptions see nothing\n", r.label, terminal.Count(result.Redriven, "message"))
		}
	}
	return d.workAll(ctx)
}

func (d *demo) workAll(ctx context.Context) error {
	for _, r := range d.readers {
		if err := d.work(ctx, r); err != nil {
			return err
		}
	}
	return nil
}

// work handles as many messages as the broker says that the entity holds.
func (d *demo) work(ctx context.Context, r *demoReader) error {
	active, err := status.Active(ctx, d.conn, r.Definition)
	if err != nil || active == 0 {
		return err
	}
	var receiver *servicebus.Receiver
	if r.Kind == mapping.KindQueue {
		receiver, err = d.client.NewReceiverForQueue(r.Name, nil)
	} else {
		receiver, err = d.client.NewReceiverForSubscription(r.Topic, r.Name, nil)
	}
	if err != nil {
		return err
	}
	before := len(r.completed)
	for left := active; left > 0 && err == nil; {
		var gone bool
		if gone, err = d.handleOne(ctx, r, receiver); gone {
			left--
		}
	}
	closing, cancel := d.conn.LastStep(ctx)
	defer cancel()
	if err := cmp.Or(err, receiver.Close(closing)); err != nil {
		return err
	}
	d.Printf("   %-9s  %s %s\n", r.label, d.Stdout.Paint(terminal.Green, "completes"), terminal.Count(len(r.completed)-before, "message"))
	return nil
}

// handleOne receives a message, and reports whether it has left the entity.
func (d *demo) handleOne(ctx context.Context, r *demoReader, receiver *servicebus.Receiver) (gone bool, err error) {
	ctx, cancel := d.conn.Step(ctx)
	defer cancel()
	messages, err := receiver.ReceiveMessages(ctx, 1, nil)
	if err != nil {
		return false, err
	}
	m := messages[0]
	document := string(m.Body)
	if r.converts && m.ApplicationProperties["locked"] == true && !d.passwordKnown {
		r.failures++
		if gone = m.DeliveryCount == mapping.DefaultMaxDeliveryCount; gone {
			d.Printf("   %-9s  %s on %s, which needs a password; after %d tries it is dead-lettered\n",
				r.label, d.Stdout.Paint(terminal.Red, "fails"), document, m.DeliveryCount)
		}
		return gone, receiver.AbandonMessage(ctx, m, nil)
	}
	if r.converts {
		converted := strings.TrimSuffix(document, path.Ext(document)) + ".pdf"
		if err := d.sendTo(ctx, d.queue, &servicebus.Message{Body: []byte(converted)}); err != nil {
			return false, err
		}
	}
	r.completed = append(r.completed, document)
	return true, receiver.CompleteMessage(ctx, m, nil)
}
