package main

import (
	"context"
	"strconv"
	"time"

	"github.com/relbus/relbus/servicebus"
)

func init() {
	commands["accept"], commands["close"], commands["state"], commands["settle"] = accept, closeSession, setState, settleInSession
}

// sessions has those that are held, by id.
var sessions = map[string]*servicebus.SessionReceiver{}

// accept takes a queue, a session's id and how long to try.
func accept(ctx context.Context, client *servicebus.Client, args []string) ([]string, error) {
	patience, err := time.ParseDuration(args[2])
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithTimeout(ctx, patience)
	defer stop()
	sessions[args[1]], err = client.AcceptSessionForQueue(ctx, args[0], args[1], nil)
	return nil, err
}

func closeSession(ctx context.Context, _ *servicebus.Client, args []string) ([]string, error) {
	return nil, sessions[args[0]].Close(ctx)
}

// setState takes a session's id and its state.
func setState(ctx context.Context, _ *servicebus.Client, args []string) ([]string, error) {
	return nil, sessions[args[0]].SetSessionState(ctx, []byte(args[1]), nil)
}

// settleInSession takes a session's id, and what to do with each of its next messages: "complete", "defer", "hold" or
// "abandon", which sets the property "tried". It returns their sequence numbers.
func settleInSession(ctx context.Context, _ *servicebus.Client, args []string) (sequences []string, _ error) {
	session := sessions[args[0]]
	for _, verdict := range args[1:] {
		messages, err := session.ReceiveMessages(ctx, 1, nil)
		if err != nil {
			return nil, err
		}
		switch m := messages[0]; verdict {
		case "complete":
			err = session.CompleteMessage(ctx, m, nil)
		case "defer":
			err = session.DeferMessage(ctx, m, nil)
		case "abandon":
			err = session.AbandonMessage(ctx, m, &servicebus.AbandonMessageOptions{PropertiesToModify: map[string]any{"tried": true}})
		}
		if err != nil {
			return nil, err
		}
		sequences = append(sequences, strconv.FormatInt(*messages[0].SequenceNumber, 10))
	}
	return sequences, nil
}
