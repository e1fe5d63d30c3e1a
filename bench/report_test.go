package main

import (
	"encoding/xml"
	"strings"
	"testing"
)

func TestReportMarksMisses(t *testing.T) {
	var r report
	got := results{relbus: {900}, raw: {1000}, watermill: {300}, gocloud: {450}}
	r.addRates("send <all>", "quorum", got, relbus, against{raw, atLeast(0.95)}, against{betterPeer(got), atLeast(1.5)})
	// The medians' ratio is 1, but relbus was the slower in two rounds of three.
	r.add(row{"p50", "quorum", "%.0f µs", series{110, 220, 330}, raw, series{100, 400, 220}, atMost(1.05)})
	r.add(row{"p99", "quorum", "%.0f µs", series{110}, raw, nil, atMost(1.05)})

	var table strings.Builder
	r.writeTable(&table)
	for _, want := range []string{
		"| 900/s | raw | 1000/s | 0.90 |  | ≥ 0.95 | **missed** |",
		"| 900/s | gocloud | 450/s | 2.00 |  | ≥ 1.5 | met |",
		"| 220 µs | raw | 220 µs | 1.10 | 0.83–1.30 | ≤ 1.05 | **missed** |",
		"| raw | not run |",
	} {
		if !strings.Contains(table.String(), want) {
			t.Errorf("want %q in:\n%s", want, &table)
		}
	}

	var svg struct {
		Texts []string `xml:"text"`
		Bars  []struct {
			Width int `xml:"width,attr"`
		} `xml:"rect"`
	}
	if err := xml.Unmarshal(r.chart(), &svg); err != nil || len(svg.Bars) != 4 || svg.Bars[0].Width != 207 || svg.Texts[3] != "900" {
		t.Errorf("the chart has %+v and error %v", svg, err)
	}
}

func TestPercentile(t *testing.T) {
	if odd, even := (series{9, 1, 2}).median(), (series{4, 1, 2, 9}).median(); odd != 2 || even != 3 {
		t.Errorf("the medians are %v and %v, want 2 and 3", odd, even)
	}
}
