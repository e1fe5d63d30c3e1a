package mailbox

import (
	"bytes"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/session/protocol"
	"github.com/relbus/relbus/routing"
)

func roundTrip(t *testing.T, f Frame) *Frame {
	t.Helper()
	data, err := encode(f)
	if err != nil {
		t.Fatal(err)
	}
	got, err := decode(data)
	if err != nil {
		t.Fatal(err)
	}
	return got
}

// Clients of different releases talk to each other, so this can never change.
func TestVersionOneIsStable(t *testing.T) {
	const stored = `{"v":1,"kind":"replies","from":"box","link":2,"number":3,"replies":[{"n":7,"session":"a+b","suspect":true}],` +
		`"messages":[{"of":0,"bytes":2,"sequence":9,"id":"m","headers":{"n":1}}]}` + "\nhi"
	frame := Frame{Kind: Replies, From: "box", Link: 2, Number: 3, Replies: []protocol.Reply{{
		Number: 7, Session: "a b", IsSuspect: true,
		Messages: []*broker.Message{{Sequence: 9, MessageID: "m", Headers: routing.Table{"n": int64(1)}, Body: []byte("hi")}},
	}}}
	if data, err := encode(frame); string(data) != stored || err != nil {
		t.Errorf("got %s and error %v", data, err)
	}
	if diff := cmp.Diff(&frame, roundTrip(t, frame)); diff != "" {
		t.Error(diff)
	}
}

func TestAMessageCrossesWhole(t *testing.T) {
	m := &broker.Message{Key: "\xff", MessageID: "é\n", Expiration: "5", Body: []byte("\n\n"), Headers: routing.Table{
		"void": nil, "small": int8(-1), "raw": "\xfe", "bytes": []byte{1}, "float": float32(2), "nested": routing.Table{"list": []any{true, uint16(3)}},
	}}
	m.SetDetails(broker.Details{
		CorrelationID: "c", ContentType: "t", ContentEncoding: "e", ReplyTo: "r", Type: "y", AppID: "\x80", Timestamp: time.Unix(1<<40, 0), Priority: 3,
	})
	frame := Frame{Kind: Requests, Requests: []protocol.Request{{Op: protocol.Ping}, {Op: protocol.Amend, Session: "\xff", Messages: []*broker.Message{m, m}}}}
	if diff := cmp.Diff(&frame, roundTrip(t, frame)); diff != "" {
		t.Error(diff)
	}
}

func TestAnErrorKeepsWhatCallersAskOfIt(t *testing.T) {
	for _, sent := range []error{
		buserr.ErrSessionLost, buserr.SessionCannotBeLocked.Mark(errors.New("locked")), fmt.Errorf("%w: a policy", buserr.ErrOrderAtRisk),
	} {
		got := roundTrip(t, Frame{Replies: []protocol.Reply{{}, {Err: sent}}}).Replies[1].Err
		describe := func(err error) string {
			return fmt.Sprint(err, buserr.ConditionOf(err), buserr.HasCode(err, buserr.CodeLockLost), errors.Is(err, buserr.ErrOrderAtRisk))
		}
		if describe(got) != describe(sent) {
			t.Errorf("got %s, want %s", describe(got), describe(sent))
		}
	}
}

func TestABadFrameIsRefused(t *testing.T) {
	for _, data := range []string{"", `{"v":2}`, `{"v":1,"messages":[{"of":0}]}`, `{"v":1,"replies":[{}],"messages":[{"bytes":1}]}`} {
		if _, err := decode([]byte(data)); err == nil {
			t.Errorf("%q was taken", data)
		}
	}
}

func TestChunksAreJoined(t *testing.T) {
	data := bytes.Repeat([]byte("abcde"), chunkSize/2)
	chunks := split(data, "box")
	for name, c := range map[string]struct {
		order  []int
		frames int
	}{"in order": {[]int{0, 1, 2}, 1}, "some sent again": {[]int{0, 1, 0, 1, 2, 2}, 1}, "one lost": {[]int{0, 2}, 0}} {
		j, frames := joiner{}, 0
		for _, i := range c.order {
			if whole := j.add(&chunks[i]); bytes.Equal(whole, data) {
				frames++
			}
		}
		if frames != c.frames || len(j) > 0 {
			t.Errorf("%s: got %d frames, with %d left over", name, frames, len(j))
		}
	}
}
