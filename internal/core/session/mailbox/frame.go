package mailbox

import "github.com/relbus/relbus/internal/core/session/protocol"

// Kind says what a Frame is for.
type Kind string

// The kinds.
const (
	// Seek asks who the keeper is, and Keeper is that one's answer.
	Seek   Kind = "seek"
	Keeper Kind = "keeper"
	// Gone says that a keeper has ended, or does not know the Link.
	Gone Kind = "gone"
	// Requests and Replies may be empty, to show that the other end is there. The first Requests of a link open it.
	Requests Kind = "requests"
	Replies  Kind = "replies"
)

// Frame is one letter between two clients.
type Frame struct {
	Kind Kind `json:"kind"`
	// From is the sender's address. A client is keeper at most once under one address.
	From string `json:"from"`
	// Client is what the sender calls itself, for operators. Only the frame that opens a link has it.
	Client protocol.Text `json:"client,omitzero"`
	// Link rises each time that a client attaches to a keeper, and Number with each frame in one direction of it.
	Link     uint64             `json:"link,omitzero"`
	Number   uint64             `json:"number,omitzero"`
	Requests []protocol.Request `json:"requests,omitzero"`
	Replies  []protocol.Reply   `json:"replies,omitzero"`
}
