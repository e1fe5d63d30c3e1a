package mailbox

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/session/protocol"
	"github.com/relbus/relbus/internal/wire"
)

const version = 1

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
	// Link rises each time that a client attaches to a keeper, and Number with each frame in one direction of it.
	Link     uint64             `json:"link,omitzero"`
	Number   uint64             `json:"number,omitzero"`
	Requests []protocol.Request `json:"requests,omitzero"`
	Replies  []protocol.Reply   `json:"replies,omitzero"`
}

// envelope is a Frame with what stands in for the parts that JSON does not carry.
type envelope struct {
	Version int `json:"v"`
	Frame
	// Parts counts the messages of each request or reply. They travel ahead as AMQP messages, and so keep every type.
	Parts    []int           `json:"parts,omitzero"`
	Failures map[int]failure `json:"failures,omitzero"`
}

// failure is an error with what callers ask of one.
type failure struct {
	Text          string           `json:"text"`
	Code          buserr.Code      `json:"code,omitzero"`
	Condition     buserr.Condition `json:"condition"`
	IsOrderAtRisk bool             `json:"orderAtRisk,omitzero"`
}

func (f failure) Error() string { return f.Text }

func (f failure) Is(target error) bool {
	return f.IsOrderAtRisk && errors.Is(target, buserr.ErrOrderAtRisk) || f.Code == buserr.CodeConnectionLost && errors.Is(target, broker.ErrUnavailable)
}

func failureOf(err error) failure {
	f := failure{Text: err.Error(), Condition: buserr.ConditionOf(err), IsOrderAtRisk: errors.Is(err, buserr.ErrOrderAtRisk)}
	if coded, ok := errors.AsType[*buserr.Error](err); ok && coded.Unwrap() != nil {
		f.Code, f.Text = coded.Code, coded.Unwrap().Error()
	}
	return f
}

func (f failure) restore() error {
	if f.Code == "" {
		return f.Condition.Mark(f)
	}
	return f.Condition.Mark(buserr.Errorf(f.Code, "%w", f))
}

// label is what a frame's nth message is known by until the frame comes.
func (f *Frame) label(n int) string {
	return f.From + " " + string(f.Kind) + " " + strconv.FormatUint(f.Link, 10) + " " + strconv.FormatUint(f.Number, 10) + " " + strconv.Itoa(n)
}

// messageLists points to the messages of each request and reply.
func (f *Frame) messageLists() []*[]*broker.Message {
	lists := make([]*[]*broker.Message, 0, len(f.Requests)+len(f.Replies))
	for i := range f.Requests {
		lists = append(lists, &f.Requests[i].Messages)
	}
	for i := range f.Replies {
		lists = append(lists, &f.Replies[i].Messages)
	}
	return lists
}

// encode returns the AMQP messages of a frame. Its JSON is the last.
func encode(f Frame, to string) ([]broker.Message, error) {
	e := envelope{Version: version, Frame: f}
	var messages []broker.Message
	for _, list := range f.messageLists() {
		e.Parts = append(e.Parts, len(*list))
		for _, m := range *list {
			messages = append(messages, wire.Enclose(m, f.label(len(messages)), to))
		}
	}
	if len(messages) == 0 {
		e.Parts = nil
	}
	for i, r := range f.Replies {
		if r.Err != nil && e.Failures == nil {
			e.Failures = map[int]failure{}
		}
		if r.Err != nil {
			e.Failures[i] = failureOf(r.Err)
		}
	}
	body, err := json.Marshal(e)
	return append(messages, broker.Message{Key: to, Body: body}), err
}

// decoder puts frames together again. It does no I/O.
type decoder struct {
	// parts has the messages whose frame is still to come, by label.
	parts map[string]*broker.Message
}

// decode returns the frame that m completes, or nil. After an error the frame is lost, which its link notices by the numbers.
func (d *decoder) decode(m *broker.Message) (*Frame, error) {
	if label, part := wire.Unenclose(m); part != nil {
		d.parts[label] = part
		return nil, nil //nolint:nilnil // There is no frame yet.
	}
	var e envelope
	if err := json.Unmarshal(m.Body, &e); err != nil {
		return nil, err
	}
	if e.Version != version {
		return nil, fmt.Errorf("it has version %d, and this client reads %d: upgrade this one", e.Version, version)
	}
	lists, n, isWhole := e.messageLists(), 0, true
	for i, count := range e.Parts[:min(len(e.Parts), len(lists))] {
		for range min(count, len(d.parts)+1) {
			label := e.label(n)
			n++
			isWhole = isWhole && d.parts[label] != nil
			*lists[i] = append(*lists[i], d.parts[label])
			delete(d.parts, label)
		}
	}
	if !isWhole {
		return nil, errors.New("one of its messages is missing")
	}
	for i := range e.Replies {
		if f, found := e.Failures[i]; found {
			e.Replies[i].Err = f.restore()
		}
	}
	return &e.Frame, nil
}
