package send

import (
	"cmp"
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/relbus/relbus/internal/broker"
	"github.com/relbus/relbus/internal/core/buserr"
	"github.com/relbus/relbus/internal/core/catalog"
	"github.com/relbus/relbus/internal/core/journal"
	"github.com/relbus/relbus/internal/core/names"
	"github.com/relbus/relbus/internal/core/syncx"
	"github.com/relbus/relbus/internal/core/transport"
	"github.com/relbus/relbus/internal/wire"
	"github.com/relbus/relbus/mapping"
	"github.com/relbus/relbus/naming"
	"github.com/relbus/relbus/routing"
)

const (
	claimLife = 10 * time.Second
	claimPoll = 10 * time.Millisecond
	// seenMaxAge outlasts the longest window.
	seenMaxAge = "8D"
	// seenCacheBytes hold about 2.8 million ids, of all of a client's entities together.
	seenCacheBytes = 64 << 20
	// idsPerRecord is the most that concurrent sends put into one record.
	idsPerRecord = 10_000
)

// deduplicator detects the duplicates that are sent to one entity, by any process.
//
// Each sender claims its message ids in a journal, and the first claim wins. The winner sends,
// then records that it has. A loser waits for that record, or for the claim to lapse: a
// message is dropped only once its twin is confirmed. Concurrent sends share both records.
type deduplicator struct {
	tr      *transport.Transport
	witness routing.Binding
	journal *journal.Journal[seenRecord]
	seen    *seenIDs
	claims  batcher[*bid]
	sends   batcher[seenRecord]
}

// bid is one send's part in a claim.
type bid struct {
	ids []messageID
	// The rest is the outcome.
	verdicts  []verdict
	token     int64
	witnessed bool
}

// won lists the ids that the bid is to send.
func (b *bid) won() (digests []string) {
	for i, id := range b.ids {
		if b.verdicts[i] == verdictSend {
			digests = append(digests, id.digest)
		}
	}
	return digests
}

func newDeduplicator(tr *transport.Transport, ref mapping.Ref, pages journal.PageCache) *deduplicator {
	seen := newSeenIDs(pages)
	d := &deduplicator{tr: tr, witness: seenWitness(ref), seen: seen, journal: journal.New[seenRecord](tr, journal.Config{
		Stream: names.Helper(naming.RoleSeen, "", ref.Name), MaxAge: seenMaxAge, Holds: "the ids for duplicate detection",
		Apply: seen.apply, Table: seen.sent, Save: seen.save, Restore: seen.restore, Expiry: seenExpiry,
	})}
	d.claims = batcher[*bid]{
		run: d.claim, size: func(b *bid) int { return len(b.ids) }, maxSize: idsPerRecord, turn: make(chan struct{}, 1),
		abandoned: func(b *bid) { d.releaseLater(b.token, b.won()) },
	}
	d.sends = batcher[seenRecord]{
		run: d.recordSends, size: func(r seenRecord) int { return len(r.IDs) }, maxSize: idsPerRecord, turn: make(chan struct{}, 1),
	}
	return d
}

// seenWitness is of an exchange that the broker deletes together with the entity.
func seenWitness(ref mapping.Ref) routing.Binding {
	return routing.Binding{Source: names.Helper(naming.RoleSeen, names.Witness, ref.Name), Destination: ref.Name, ToExchange: ref.Kind == mapping.KindTopic}
}

// sendOnce calls send with those of the messages whose id is new.
func (d *deduplicator) sendOnce(ctx context.Context, e *catalog.Entry, messages []broker.Message, send func([]broker.Message) error) error {
	for {
		contested, err := d.sendUncontested(ctx, e, messages, send)
		if len(contested) == 0 || err != nil {
			return err
		}
		messages = contested
		if err := d.tr.Tasks.Sleep(ctx, syncx.Jitter(claimPoll)); err != nil {
			return err
		}
	}
}

// sendUncontested is one try of sendOnce. It returns the messages whose ids another is sending.
func (d *deduplicator) sendUncontested(ctx context.Context, e *catalog.Entry, messages []broker.Message, send func([]broker.Message) error) ([]broker.Message, error) {
	b := &bid{}
	for i := range messages {
		if id, isChosen := idOf(&messages[i]); isChosen {
			b.ids = append(b.ids, id)
		}
	}
	if len(b.ids) == 0 {
		return nil, send(messages)
	}
	defer d.claims.join()() // A busy caller is back at once.
	if err := d.claims.do(ctx, b); err != nil {
		return nil, err
	}
	defer d.sends.join()()
	won, contested := sortByVerdict(messages, b.verdicts)
	if err := send(won); err != nil {
		// Without this record the claim lapses by itself.
		_ = d.tr.Tasks.Finish(ctx, func(ctx context.Context) error { return d.release(ctx, b.token, b.won()) })
		return nil, err
	}
	if sent := newSeenRecord(stateSent, b.token, b.won(), e.Settings.DuplicateWindow); len(sent.IDs) > 0 {
		sent.Witnessed = b.witnessed
		d.recordSent(ctx, sent)
	}
	return contested, nil
}

// recordSent goes on in the background if ctx ends, since others wait for the record. To write it twice does no harm.
func (d *deduplicator) recordSent(ctx context.Context, sent seenRecord) {
	report := func(err error) {
		if err != nil {
			d.tr.Log.Warn("a sent message's id was not recorded, so a duplicate may pass", "error", err)
		}
	}
	err := d.sends.do(ctx, sent)
	if err == nil || ctx.Err() == nil || !d.tr.Tasks.GoWithTimeout(func(ctx context.Context) { report(d.sends.do(ctx, sent)) }) {
		report(err)
	}
}

// sortByVerdict takes a verdict for each message that has a chosen id, and leaves out the duplicates.
func sortByVerdict(messages []broker.Message, verdicts []verdict) (won, contested []broker.Message) {
	if !slices.ContainsFunc(verdicts, func(v verdict) bool { return v != verdictSend }) {
		return messages, nil
	}
	for _, m := range messages {
		v := verdictSend
		if wire.HasChosenID(&m) {
			v, verdicts = verdicts[0], verdicts[1:]
		}
		switch v {
		case verdictSend:
			won = append(won, m)
		case verdictWait:
			contested = append(contested, m)
		}
	}
	return won, contested
}

// claim writes one record for the ids of all the bids, and gives each bid its outcome.
func (d *deduplicator) claim(ctx context.Context, bids []*bid) error {
	var ids []messageID
	for _, b := range bids {
		ids = append(ids, b.ids...)
	}
	r := newSeenRecord(stateClaimed, d.tr.Process.Sequencer.Next(), make([]string, len(ids)), claimLife)
	for i, id := range ids {
		r.IDs[i] = id.digest
	}
	verdicts, witnessed, err := d.contend(ctx, r, ids)
	if err != nil {
		d.releaseLater(r.Token, r.IDs)
		return err
	}
	shareOut(bids, verdicts)
	for _, b := range bids {
		b.token, b.witnessed = r.Token, witnessed
	}
	return nil
}

// contend appends a claim, and judges its ids by the records before it.
func (d *deduplicator) contend(ctx context.Context, claim seenRecord, ids []messageID) (verdicts []verdict, witnessed bool, err error) {
	var look errgroup.Group
	look.Go(func() (err error) {
		witnessed, err = d.tr.Objects.ExchangeExists(ctx, d.witness.Source)
		return err
	})
	err = d.journal.AppendAndSync(ctx, claim)
	lookErr := look.Wait()
	if err == nil && lookErr == nil && !witnessed {
		witnessed, lookErr = d.declareWitness(ctx)
	}
	if err := cmp.Or(err, buserr.Ignore(lookErr, broker.CodeAccessRefused)); err != nil {
		return nil, false, err
	}
	verdicts, heldInVain, err := d.seen.judge(ctx, claim, ids)
	if err != nil || !slices.Contains(verdicts, verdictDrop) {
		return verdicts, witnessed, err
	}
	// The witness that was seen may be a new one, whose reset came after the claim. So a message
	// is dropped only on the word of a read that began after the look.
	if err := d.journal.AppendAndSync(ctx, newSeenRecord(stateFailed, claim.Token, heldInVain, 0)); err != nil {
		return nil, false, err
	}
	verdicts, _, err = d.seen.judge(ctx, claim, ids)
	return verdicts, witnessed, err
}

// shareOut gives each bid its verdicts, and each id to one message at most. A repeat
// within a bid shares the fate of the first, and one in a later bid waits to see that.
func shareOut(bids []*bid, verdicts []verdict) {
	lastBid := make(map[journal.Key]*bid, len(verdicts))
	for _, b := range bids {
		b.verdicts, verdicts = verdicts[:len(b.ids)], verdicts[len(b.ids):]
		for i, id := range b.ids {
			switch earlier := lastBid[id.key]; {
			case earlier == b:
				b.verdicts[i] = verdictDrop
			case earlier != nil && b.verdicts[i] == verdictSend:
				b.verdicts[i] = verdictWait
			}
			lastBid[id.key] = b
		}
	}
}

// declareWitness is for an entity that has been seen without one. If it has had one,
// another tool has deleted the entity since. Its ids went with it, so they are reset.
func (d *deduplicator) declareWitness(ctx context.Context) (witnessed bool, err error) {
	if d.seen.hadWitness() {
		// The records may tell of a witness that was made after the look.
		if witnessed, err = d.tr.Objects.ExchangeExists(ctx, d.witness.Source); witnessed || err != nil {
			return witnessed, err
		}
		if err := d.journal.AppendAndSync(ctx, newSeenRecord(stateReset, d.tr.Process.Sequencer.Next(), nil, 0)); err != nil {
			return false, err
		}
	}
	err = d.tr.Objects.DeclareWitness(ctx, d.witness)
	return err == nil, err
}

// recordSends joins records that differ only in their ids and in a moment, to the end of the latest window.
func (d *deduplicator) recordSends(ctx context.Context, records []seenRecord) error {
	var joined []seenRecord
	for _, r := range records {
		i := slices.IndexFunc(joined, func(other seenRecord) bool {
			return other.Until-other.At == r.Until-r.At && other.Witnessed == r.Witnessed
		})
		if i < 0 {
			r.IDs = slices.Clone(r.IDs)
			joined = append(joined, r)
			continue
		}
		joined[i].At, joined[i].Until, joined[i].IDs = max(joined[i].At, r.At), max(joined[i].Until, r.Until), append(joined[i].IDs, r.IDs...)
	}
	// That limits the wait of senders whose messages are safe already.
	return d.tr.Tasks.Finish(ctx, func(ctx context.Context) error { return d.journal.Append(ctx, joined...) })
}

// release ends a claim on some ids, so that nobody waits for it to lapse.
func (d *deduplicator) release(ctx context.Context, token int64, ids []string) error {
	if len(ids) == 0 {
		return nil
	}
	return d.journal.Append(ctx, newSeenRecord(stateFailed, token, ids, 0))
}

func (d *deduplicator) releaseLater(token int64, ids []string) {
	if len(ids) > 0 {
		d.tr.Tasks.GoUntilDrained(func() {
			ctx, cancel := context.WithTimeout(d.tr.Tasks.UntilStopped(), claimLife)
			defer cancel()
			_ = d.release(ctx, token, ids) // Without this record the claim lapses by itself.
		})
	}
}

// newSeenRecord returns a record whose state holds for so long.
func newSeenRecord(state string, token int64, ids []string, life time.Duration) seenRecord {
	now := time.Now().UnixMilli()
	return seenRecord{Version: journal.Version, State: state, Token: token, At: now, Until: now + life.Milliseconds(), IDs: ids}
}
