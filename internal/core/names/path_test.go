package names

import (
	"testing"

	"github.com/relbus/relbus/mapping"
)

func TestParsePath(t *testing.T) {
	queue, subscription := mapping.QueueRef, mapping.SubscriptionRef
	for address, want := range map[string]Path{
		"":                                  {queue(""), 0},
		"Q":                                 {queue("Q"), 0},
		"/a/b/":                             {queue("a/b"), 0},
		"urn:a b?%":                         {queue("urn:a b?%"), 0},
		"sb://host:5671/a%20b?x=1":          {queue("a b"), 0},
		"q/$deadletterqueue":                {queue("q"), DeadLetters},
		"q/$Transfer/$DeadLetterQueue":      {queue("q"), TransferDeadLetters},
		"$DeadLetterQueue":                  {queue("$DeadLetterQueue"), 0},
		"Subscriptions/s":                   {queue("Subscriptions/s"), 0},
		"t/Subscriptions":                   {queue("t/Subscriptions"), 0},
		"a/T/SUBSCRIPTIONS/S":               {subscription("a/T", "S"), 0},
		"t/Subscriptions/subscriptions":     {subscription("t", "subscriptions"), 0},
		"a/subscriptions/t/Subscriptions/s": {subscription("a/subscriptions/t", "s"), 0},
		"amqps://h/t/Subscriptions/s/$DeadLetterQueue": {subscription("t", "s"), DeadLetters},
	} {
		if got := ParsePath(address); got != want {
			t.Errorf("%q: got %+v, want %+v", address, got, want)
		}
		if back := ParsePath(Address(want.Ref)); back != (Path{Ref: want.Ref}) {
			t.Errorf("the address of %v leads to %+v", want.Ref, back)
		}
	}
}
