package cli

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"strings"

	"github.com/relbus/relbus/deadletter"
	"github.com/relbus/relbus/internal/core"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/servicebus"
)

func (d *demo) sendJobs(ctx context.Context) error {
	d.chapter(fmt.Sprintf("Send %s to the topic", count(len(demoJobs), "job")))
	t := newTable("DOCUMENT", "SUBJECT")
	for _, job := range demoJobs {
		m := &servicebus.Message{Subject: &job.priority, Body: []byte(job.document), ApplicationProperties: map[string]any{"locked": job.locked}}
		if err := d.sendTo(ctx, d.topic, m); err != nil {
			return err
		}
		t.add(job.document, job.priority)
	}
	d.printTable(t)
	return nil
}

func (d *demo) sendTo(ctx context.Context, queueOrTopic string, m *servicebus.Message) error {
	sender, err := d.client.NewSender(queueOrTopic, nil)
	if err != nil {
		return err
	}
	ctx, cancel := d.lastStep(ctx)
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
		dead, err := deadletter.New(d.client, r.Definition, &deadletter.Options{StepTimeout: d.timeout})
		if err != nil {
			return err
		}
		for letter, err := range dead.List(ctx, nil) {
			if err != nil {
				return err
			}
			d.printf("   %-9s  has the dead letter %s: %s\n", r.label, letter.Body, letter.Reason)
		}
		result, err := dead.Redrive(ctx, nil, nil)
		if err != nil {
			return err
		}
		if result.Redriven > 0 {
			d.printf("   %-9s  gets %s back; the other subscriptions see nothing\n", r.label, count(result.Redriven, "message"))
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
	counts, err := d.exactCounts(ctx, []core.Entity{{Definition: r.Definition}})
	if err == nil {
		err = counts[0].Require(r.Ref, core.CountReady)
	}
	if err != nil || counts[0].Ready == 0 {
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
	for left := counts[0].Ready; left > 0 && err == nil; {
		var gone bool
		if gone, err = d.handleOne(ctx, r, receiver); gone {
			left--
		}
	}
	closing, cancel := d.lastStep(ctx)
	defer cancel()
	if err := cmp.Or(err, receiver.Close(closing)); err != nil {
		return err
	}
	d.printf("   %-9s  %s %s\n", r.label, d.stdout.paint(green, "completes"), count(len(r.completed)-before, "message"))
	return nil
}

// handleOne receives a message, and reports whether it has left the entity.
func (d *demo) handleOne(ctx context.Context, r *demoReader, receiver *servicebus.Receiver) (gone bool, err error) {
	ctx, cancel := d.step(ctx)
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
			d.printf("   %-9s  %s on %s, which needs a password; after %d tries it is dead-lettered\n",
				r.label, d.stdout.paint(red, "fails"), document, m.DeliveryCount)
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
