package brokertest

import (
	"bytes"
	"errors"
	"strings"
	"time"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/routing"
)

var messageCases = []testCase{
	{"MessageArrivesAsSent", messageArrivesAsSent},
	{"BadMessagesFailAlone", badMessagesFailAlone},
}

func messageArrivesAsSent(f *fixture) {
	f.queue("q", nil)
	moment := time.Unix(1_700_000_000, 0)
	full := broker.Message{
		Key:      "q",
		Sequence: 1 << 60,
		Headers: routing.Table{
			"nil": nil, "bool": true, "int8": int8(-8), "int16": int16(-16), "int32": int32(-32), "int64": int64(-1 << 40),
			"uint8": uint8(8), "uint16": uint16(16), "uint32": uint32(32), "float32": float32(0.5), "float64": 0.25,
			"string": "é", "bytes": []byte{0, 255}, "time": moment,
			"array": []any{"a", routing.Table{"in": int64(1)}},
			"table": routing.Table{"deeper": routing.Table{"list": []any{true}}},
		},
		Body:      bytes.Repeat([]byte("several frames "), 30_000),
		MessageID: "id", Expiration: "600000",
		Optional: &broker.Details{
			CorrelationID: "correlation", ContentType: "text/plain", ContentEncoding: "identity",
			ReplyTo: "replies", Type: "type", AppID: "app", Timestamp: moment, Priority: 3,
		},
	}
	sent := []broker.Message{full, {Key: "q", Sequence: 1}, {Key: "q"}, {Key: "q", Sequence: 2}}
	headers := len(full.Headers)
	f.must(errors.Join(f.publish("", false, sent...)...))
	f.equal("the number of the caller's headers", len(full.Headers), headers)
	for i, d := range f.drain("q", len(sent)) {
		f.equal("the delivery", d, broker.Delivery{Message: &sent[i], Tag: uint64(i + 1)})
	}
}

func badMessagesFailAlone(f *fixture) {
	f.queue("q", nil)
	long := strings.Repeat("x", 256)
	bad := map[string]broker.Message{
		"key":                {Key: long},
		"message id":         {Key: "q", MessageID: long},
		"correlation id":     {Key: "q", Optional: &broker.Details{CorrelationID: long}},
		"content type":       {Key: "q", Optional: &broker.Details{ContentType: long}},
		"content encoding":   {Key: "q", Optional: &broker.Details{ContentEncoding: long}},
		"reply-to":           {Key: "q", Optional: &broker.Details{ReplyTo: long}},
		"type":               {Key: "q", Optional: &broker.Details{Type: long}},
		"app id":             {Key: "q", Optional: &broker.Details{AppID: long}},
		"expiration":         {Key: "q", Expiration: "soon"},
		"distant expiration": {Key: "q", Expiration: "315360000001"},
		"header name":        {Key: "q", Headers: routing.Table{long: 1}},
		"nested header name": {Key: "q", Headers: routing.Table{"t": routing.Table{long: 1}}},
		"header type":        {Key: "q", Headers: routing.Table{"u": uint64(1)}},
		"CC":                 {Key: "q", Headers: routing.Table{"CC": "q"}},
		"header size":        {Key: "q", Headers: routing.Table{"big": strings.Repeat("x", 200<<10)}},
	}
	good := broker.Message{Key: "q"}
	for name, m := range bad {
		errs := f.publish("", false, good, m, good)
		f.must(errors.Join(errs[0], errs[2]))
		if name == "header size" {
			f.failed(name, errs[1], broker.ErrTooLarge)
		} else {
			f.refused(name, errs[1], broker.CodePrecondition)
		}
	}
	f.equal("ready", f.stats("q").Ready, 2*len(bad))
}
