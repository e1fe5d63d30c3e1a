package wire

import "github.com/relbus/relbus/internal/broker"

// Life tells a message from itself after a redrive, which keeps its sequence number and starts its attempts again.
type Life struct {
	sequence int64
	redrives int
}

// LifeOf returns the Life that m is in.
func LifeOf(m *broker.Message) Life { return Life{Sequence(m), EarlierDeaths(m)} }
