package metrics_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"

	"github.com/relbus/relbus/internal/metrics"
	"github.com/relbus/relbus/internal/view"
	"github.com/relbus/relbus/mapping"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func entity(ref mapping.Ref) view.EntityOverview {
	return view.EntityOverview{Entity: view.EntityOf(ref), Ref: ref, Status: "Active", Health: view.Healthy}
}

// samples are the lines that are written for some entities, without comments.
func samples(t *testing.T, now time.Time, entities ...view.EntityOverview) []string {
	t.Helper()
	var text strings.Builder
	if err := metrics.Write(&text, view.Overview{Time: now, Entities: entities}, nil); err != nil {
		t.Fatal(err)
	}
	return slices.DeleteFunc(strings.Split(strings.TrimSpace(text.String()), "\n"), func(line string) bool { return line[0] == '#' })
}

func TestAnUnknownCountIsAbsent(t *testing.T) {
	now, q := time.Now(), entity(mapping.QueueRef(`say "hi"\`))
	q.Active, q.Locked, q.Dead = view.Figure{N: 7, Known: true}, view.Figure{N: 3}, view.Figure{Known: true}
	q.Oldest, q.Health, q.ForwardTo = now.Add(-time.Minute), view.HalfPresent, "other"
	const name = `entity="say \"hi\"\\"`
	if diff := cmp.Diff([]string{
		`relbus_entity_active_messages{` + name + `,kind="queue",topic=""} 7`,
		`relbus_entity_broken{` + name + `,kind="queue",topic=""} 0`,
		`relbus_entity_dead_messages{` + name + `,kind="queue",topic=""} 0`,
		`relbus_entity_half_present{` + name + `,kind="queue",topic=""} 1`,
		`relbus_entity_info{` + name + `,forward_to="other",kind="queue",status="Active",topic=""} 1`,
		`relbus_entity_oldest_message_age_seconds{` + name + `,kind="queue",topic=""} 60`,
		`relbus_up 1`,
	}, samples(t, now, q)); diff != "" {
		t.Error(diff)
	}
}

func TestSubscriptionsWithOnePathStayApart(t *testing.T) {
	got := samples(t, time.Now(), entity(mapping.SubscriptionRef("a", "b/c")), entity(mapping.SubscriptionRef("a/b", "c")))
	for _, topic := range []string{"a", "a/b"} {
		if want := `relbus_entity_broken{entity="a/b/c",kind="subscription",topic="` + topic + `"} 0`; !slices.Contains(got, want) {
			t.Errorf("%q lacks %s", got, want)
		}
	}
}

type server struct {
	*metrics.Server
	url string
	log strings.Builder
}

func start(t *testing.T, overview func(context.Context) (view.Overview, error)) *server {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	s := &server{url: "http://" + listener.Addr().String()}
	s.Server = metrics.Start(metrics.Config{Overview: overview, Process: prometheus.NewRegistry(), Log: slog.New(slog.NewTextHandler(&s.log, nil))}, listener)
	t.Cleanup(s.Close)
	return s
}

// get gives the status and the body, or the error. The timeout is the one that Prometheus would announce.
func (s *server) get(path, timeout string) string {
	request, _ := http.NewRequest(http.MethodGet, s.url+path, nil)
	request.Header.Set("X-Prometheus-Scrape-Timeout-Seconds", timeout)
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return fmt.Sprint(response.StatusCode, " ", string(body))
}

func wantIn(t *testing.T, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("%q is not in: %.500s", part, got)
		}
	}
}

func TestASilentBrokerIsDownWithinTheScrapesTimeout(t *testing.T) {
	s := start(t, func(ctx context.Context) (view.Overview, error) {
		if deadline, ok := ctx.Deadline(); !ok || time.Until(deadline) >= 50*time.Millisecond {
			return view.Overview{}, errors.New("the deadline is not the scrape's")
		}
		<-ctx.Done()
		return view.Overview{}, ctx.Err()
	})
	for range 2 {
		wantIn(t, s.get(metrics.Path, "0.05"), "200 ", "\nrelbus_up 0\n", "\ngo_goroutines ")
	}
	for _, bad := range []string{"soon", "0", "-1", "NaN"} {
		wantIn(t, s.get(metrics.Path, bad), "400 ", "number of seconds")
	}
	s.Close()
	if log := s.log.String(); strings.Count(log, "\n") != 1 || !strings.Contains(log, "raise scrape_timeout") {
		t.Errorf("want the outage logged once, and got: %s", log)
	}
}

func TestScrapesAreBoundedAndEndWithTheServer(t *testing.T) {
	begun := make(chan struct{})
	s := start(t, func(ctx context.Context) (view.Overview, error) {
		begun <- struct{}{}
		<-ctx.Done()
		return view.Overview{}, ctx.Err()
	})
	var scrapes sync.WaitGroup
	for range 8 {
		scrapes.Go(func() { s.get(metrics.Path, "") })
		<-begun
	}
	wantIn(t, s.get(metrics.Path, ""), "503 ", "the limit")
	wantIn(t, s.get(metrics.ProcessPath, ""), "200 ", "\ngo_goroutines ")
	s.Close()
	scrapes.Wait()
	if s.log.Len() > 0 {
		t.Errorf("closing was taken for an outage: %s", &s.log)
	}
}
