package core

// Handle is embedded in the public clients, so that relbus's other packages can
// reach their Bus and users cannot.
type Handle struct{ bus *Bus }

// NewHandle wraps a Bus.
func NewHandle(b *Bus) Handle { return Handle{b} }

func (h Handle) unwrap() *Bus { return h.bus }

// BusOf returns the Bus of a client that embeds a Handle.
func BusOf(client interface{ unwrap() *Bus }) *Bus { return client.unwrap() }
