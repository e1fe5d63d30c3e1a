// Command released is a client that the tests build against the code of the released
// commit, to store data as that did and to stand for an old process in a rolling upgrade.
// It may use only the public API of that commit.
//
// Its argument is a connection string. Each line of its input is a JSON array of a command
// and its arguments, and gets one line of JSON in reply. It closes its client when its input ends.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/relbus/relbus/servicebus"
)

// command does one order. What it keeps in a variable of the package is there for later orders.
type command func(ctx context.Context, client *servicebus.Client, args []string) (results []string, err error)

// commands is filled by the init function of each file.
var commands = map[string]command{}

type reply struct {
	Results []string
	Error   string
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: released CONNECTION-STRING")
	}
	if err := serve(context.Background(), os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func serve(ctx context.Context, url string) error {
	client, err := servicebus.NewClientFromConnectionString(url, &servicebus.ClientOptions{Logger: warningLogger})
	if err != nil {
		return err
	}
	for orders, replies := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout); ; {
		var order []string
		if err := orders.Decode(&order); errors.Is(err, io.EOF) {
			return client.Close(ctx)
		} else if err != nil {
			return err
		}
		if len(order) == 0 || commands[order[0]] == nil {
			return fmt.Errorf("unknown command in %q", order)
		}
		var r reply
		if r.Results, err = commands[order[0]](ctx, client, order[1:]); err != nil {
			r.Error = err.Error()
		}
		if err := replies.Encode(r); err != nil {
			return err
		}
	}
}
