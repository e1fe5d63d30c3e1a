package main

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/relbus/relbus/servicebus"
	"github.com/relbus/relbus/topology"
)

func init() {
	commands["ensure"], commands["send"], commands["take"] = ensure, send, take
	commands["schedule"], commands["cancel"] = schedule, cancel
}

// ensure takes the text of a topology file.
func ensure(ctx context.Context, client *servicebus.Client, args []string) ([]string, error) {
	file, err := topology.Parse("topology", []byte(args[0]), nil)
	if err != nil {
		return nil, err
	}
	return nil, client.Ensure(ctx, file.Topology, nil)
}

// send takes a queue or topic and messages, and sends them as one batch.
func send(ctx context.Context, client *servicebus.Client, args []string) ([]string, error) {
	sender, messages, err := senderAndMessages(client, args[0], args[1:])
	if err != nil {
		return nil, err
	}
	batch, err := sender.NewMessageBatch(ctx, nil)
	if err != nil {
		return nil, err
	}
	for _, m := range messages {
		if err := batch.AddMessage(m, nil); err != nil {
			return nil, err
		}
	}
	return nil, sender.SendMessageBatch(ctx, batch, nil)
}

// schedule takes a queue or topic, a delay and messages, and returns their sequence numbers.
func schedule(ctx context.Context, client *servicebus.Client, args []string) (results []string, _ error) {
	delay, err := time.ParseDuration(args[1])
	if err != nil {
		return nil, err
	}
	sender, messages, err := senderAndMessages(client, args[0], args[2:])
	if err != nil {
		return nil, err
	}
	sequences, err := sender.ScheduleMessages(ctx, messages, time.Now().Add(delay), nil)
	for _, sequence := range sequences {
		results = append(results, strconv.FormatInt(sequence, 10))
	}
	return results, err
}

// cancel takes a queue or topic and sequence numbers.
func cancel(ctx context.Context, client *servicebus.Client, args []string) ([]string, error) {
	sender, err := client.NewSender(args[0], nil)
	if err != nil {
		return nil, err
	}
	sequences, err := parseSequences(args[1:])
	if err != nil {
		return nil, err
	}
	return nil, sender.CancelScheduledMessages(ctx, sequences, nil)
}

// take takes a path and a count. It completes so many messages, and any more that come at once, and returns their bodies.
func take(ctx context.Context, client *servicebus.Client, args []string) (bodies []string, err error) {
	const silence = 300 * time.Millisecond
	count, err := strconv.Atoi(args[1])
	if err != nil {
		return nil, err
	}
	receiver, err := newReceiver(client, args[0])
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, receiver.Close(ctx)) }()
	for {
		patience := 30 * time.Second
		if len(bodies) >= count {
			patience = silence
		}
		waiting, stop := context.WithTimeout(ctx, patience)
		messages, err := receiver.ReceiveMessages(waiting, 500, nil)
		stop()
		if errors.Is(err, context.DeadlineExceeded) {
			return bodies, nil
		} else if err != nil {
			return bodies, err
		}
		for _, m := range messages {
			if err := receiver.CompleteMessage(ctx, m, nil); err != nil {
				return bodies, err
			}
			bodies = append(bodies, string(m.Body))
		}
	}
}

// newReceiver takes "queue" or "topic/subscription".
func newReceiver(client *servicebus.Client, path string) (*servicebus.Receiver, error) {
	if topic, subscription, ok := strings.Cut(path, "/"); ok {
		return client.NewReceiverForSubscription(topic, subscription, nil)
	}
	return client.NewReceiverForQueue(path, nil)
}

// senderAndMessages takes each message as its body, or as the JSON of a servicebus.Message.
func senderAndMessages(client *servicebus.Client, queueOrTopic string, texts []string) (*servicebus.Sender, []*servicebus.Message, error) {
	messages := make([]*servicebus.Message, len(texts))
	for i, text := range texts {
		messages[i] = &servicebus.Message{}
		if !strings.HasPrefix(text, "{") {
			messages[i].Body = []byte(text)
		} else if err := json.Unmarshal([]byte(text), messages[i]); err != nil {
			return nil, nil, err
		}
	}
	sender, err := client.NewSender(queueOrTopic, nil)
	return sender, messages, err
}

func parseSequences(texts []string) (sequences []int64, err error) {
	sequences = make([]int64, len(texts))
	for i, text := range texts {
		if sequences[i], err = strconv.ParseInt(text, 10, 64); err != nil {
			return nil, err
		}
	}
	return sequences, nil
}
