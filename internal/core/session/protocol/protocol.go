// Package protocol is what the clients of an entity with sessions say to its keeper, and what that answers.
// Within one client these are plain values. Between clients they travel as JSON, which is a stored format. It has no state.
package protocol

import (
	"net/url"
	"time"

	"github.com/relbus/relbus/internal/broker"
)

// Lease is how long a client goes on handing out a session's messages after the keeper has last shown that it still is one.
// A new keeper gives the clients that it has not heard from Grace, which is well beyond that.
const (
	Lease = time.Second
	Grace = 3 * time.Second
)

// Op says what a Request asks for.
type Op string

// These take a session's lock. The Request's Number is then the Lock of later ones.
const (
	// Accept takes the Session, and AcceptNext any that is free and has messages. The Reply has its first messages.
	Accept     Op = "accept"
	AcceptNext Op = "acceptNext"
	// Reclaim keeps a lock from an earlier keeper for the time Left, with the Sequences that its owner has. It is answered only if it fails.
	Reclaim Op = "reclaim"
)

// These are for the owner of a lock.
const (
	// More waits for messages, and asks for up to Count.
	More Op = "more"
	// Complete removes the Sequences, and is answered once the broker has the acks.
	Complete Op = "complete"
	// Amend replaces messages by the changed Messages, and is answered once those are stored.
	Amend Op = "amend"
	// Renew starts the lock's duration again.
	Renew Op = "renew"
	// Release frees the lock, or ends the wait for it. Its Messages are as in Amend, but it does not wait for them.
	Release Op = "release"
	// GetState and SetState carry a state as the body of one message, and the lack of one as no message.
	GetState Op = "getState"
	SetState Op = "setState"
	// Gather looks through the entity's queue until the session has a message that its owner has not, and counts such messages.
	Gather Op = "gather"
)

// These need no lock.
const (
	// Peek shows up to Count messages with a position beyond After: those of the Lock's session, or else of all.
	Peek Op = "peek"
	// List gives, in order, some ids of sessions: from the start, or with a Count beyond Session. With After, only those whose state is newer.
	List Op = "list"
	// ReadOn has the keeper take in the entity's queue for a moment. While the Reply has a Last, ask again with that as After.
	// Then its Count is how many messages lie too deep.
	ReadOn Op = "readOn"
	// Describe gives the Overview of up to Count sessions from the id Session on, with those states that have up to StateBytes.
	Describe Op = "describe"
	// Census counts what the keeper holds.
	Census Op = "census"
	// Purge removes the held messages that no owner has.
	Purge Op = "purge"
	// Ping is answered once the keeper has heard from the broker.
	Ping Op = "ping"
)

// Text is a string, such as a session's id, that travels escaped as in a URL, since JSON would change bytes that are not UTF-8.
type Text string

// MarshalText escapes the text.
func (t Text) MarshalText() ([]byte, error) { return []byte(url.QueryEscape(string(t))), nil }

// UnmarshalText undoes MarshalText.
func (t *Text) UnmarshalText(text []byte) error {
	plain, err := url.QueryUnescape(string(text))
	*t = Text(plain)
	return err
}

// Request is one call. A message is named by its sequence number, which the next keeper knows too.
type Request struct {
	// Number rises with each of a client's requests.
	Number    uint64        `json:"n"`
	Op        Op            `json:"op"`
	Lock      uint64        `json:"lock,omitzero"`
	Session   Text          `json:"session,omitzero"`
	Count     int           `json:"count,omitzero"`
	After     int64         `json:"after,omitzero"`
	Left      time.Duration `json:"left,omitzero"`
	Sequences []int64       `json:"sequences,omitzero"`
	// StateBytes is for Describe.
	StateBytes int `json:"stateBytes,omitzero"`
	// Yields has More answered without messages as soon as other sessions wait for an owner.
	Yields bool `json:"yields,omitzero"`
	// IsRepeat says that a keeper may have carried it out already.
	IsRepeat bool              `json:"repeat,omitzero"`
	Messages []*broker.Message `json:"-"`
}

// Reply answers the Request of its Number. A second one, with an Err, says that the lock of that Number is lost.
type Reply struct {
	Number   uint64 `json:"n"`
	Session  Text   `json:"session,omitzero"`
	Sessions []Text `json:"sessions,omitzero"`
	Count    int    `json:"count,omitzero"`
	// Last is the position of the last message of a Peek.
	Last     int64     `json:"last,omitzero"`
	Counts   Counts    `json:"counts,omitzero"`
	Overview *Overview `json:"overview,omitzero"`
	// IsSuspect says that the first message may have crashed an earlier owner.
	IsSuspect bool `json:"suspect,omitzero"`
	// Yields says that the session has no more messages for now, and that other sessions wait.
	Yields   bool              `json:"yields,omitzero"`
	Messages []*broker.Message `json:"-"`
	Err      error             `json:"-"`
}

// Counts is what a keeper holds unacked, which the broker cannot tell apart.
type Counts struct {
	// Waiting counts the messages that no owner has, and Out those that one has.
	Waiting int `json:"waiting"`
	Out     int `json:"out"`
	Owners  int `json:"owners"`
}

// Overview is some of an entity's sessions, in the order of their ids.
type Overview struct {
	Sessions []Summary `json:"sessions"`
	// Total counts all of the entity's sessions, and Left those that come after these.
	Total int `json:"total"`
	Left  int `json:"left"`
}

// Summary is what a keeper knows of a session.
type Summary struct {
	ID Text `json:"id"`
	// Out counts those of the Messages that the owner has, and First is the sequence number of the first, or 0 if another client sent it.
	Messages int   `json:"messages,omitzero"`
	Out      int   `json:"out,omitzero"`
	First    int64 `json:"first,omitzero"`
	// LockLeft is above 0 if the session has an owner. Owner is what that client calls itself, if it has said.
	LockLeft time.Duration `json:"lockLeft,omitzero"`
	Owner    Text          `json:"owner,omitzero"`
	// StateSet is a sequence number that says when the state was set, or 0 if there is none. State is nil if it is too large.
	StateSet   int64  `json:"stateSet,omitzero"`
	StateBytes int    `json:"stateBytes,omitzero"`
	State      []byte `json:"state,omitzero"`
}
