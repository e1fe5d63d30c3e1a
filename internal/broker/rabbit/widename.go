package rabbit

import (
	"errors"
	"strings"
	"unicode"

	"github.com/relbus/relbus/internal/broker"
)

// blameName recognises a fault of RabbitMQ 3: it crashes the connection when it
// words a refusal, such as "not found", about a name beyond Latin-1. Trying again would only repeat that.
func blameName(name string, err error) error {
	if !errors.Is(err, broker.ErrInternal) || !strings.ContainsFunc(name, func(r rune) bool { return r > unicode.MaxLatin1 }) {
		return err
	}
	return refusef(broker.CodePrecondition,
		"the broker failed on the name %q, as RabbitMQ 3 does on a missing object with characters beyond Latin-1: rename it, or use RabbitMQ 4", name)
}
