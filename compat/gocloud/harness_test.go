package gocloud

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"reflect"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus/admin"
	"gocloud.dev/gcerrors"
	"gocloud.dev/pubsub"
	"gocloud.dev/pubsub/azuresb"
	"gocloud.dev/pubsub/driver"
)

// harness is what the conformance suite needs, written with the Azure SDK's names alone.
type harness struct {
	t      *testing.T
	client *azservicebus.Client
	admin  *admin.Client
	topics map[driver.Topic]string
}

func newHarness(t *testing.T, connectionString string) *harness {
	t.Helper()
	h := &harness{t: t, topics: map[driver.Topic]string{}}
	var err error
	h.client, err = azuresb.NewClientFromConnectionString(connectionString, nil)
	must(t, err)
	t.Cleanup(func() { must(t, h.client.Close(context.Background())) })
	h.admin, err = admin.NewClientFromConnectionString(connectionString, nil)
	must(t, err)
	return h
}

// driverOf takes the driver out of a topic or subscription. The suite wants it bare, and azuresb does not export it.
func driverOf[Driver any, Portable interface{ Shutdown(context.Context) error }](t *testing.T, portable Portable) Driver {
	t.Cleanup(func() { must(t, portable.Shutdown(context.Background())) })
	field := reflect.ValueOf(portable).Elem().FieldByName("driver")
	return reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem().Interface().(Driver)
}

func (h *harness) openTopic(ctx context.Context, name string) driver.Topic {
	sender, err := azuresb.NewSender(h.client, name, nil)
	must(h.t, err)
	topic, err := azuresb.OpenTopic(ctx, sender, nil)
	must(h.t, err)
	return driverOf[driver.Topic](h.t, topic)
}

func (h *harness) openSubscription(ctx context.Context, topic, name string) driver.Subscription {
	receiver, err := azuresb.NewReceiver(h.client, topic, name, nil)
	must(h.t, err)
	subscription, err := azuresb.OpenSubscription(ctx, h.client, receiver, nil)
	must(h.t, err)
	return driverOf[driver.Subscription](h.t, subscription)
}

func (h *harness) CreateTopic(ctx context.Context, _ string) (driver.Topic, func(), error) {
	name := rand.Text()
	if _, err := h.admin.CreateTopic(ctx, name, nil); err != nil {
		return nil, nil, err
	}
	topic := h.openTopic(ctx, name)
	h.topics[topic] = name
	return topic, func() {}, nil // The entities go with the bus.
}

func (h *harness) CreateSubscription(ctx context.Context, topic driver.Topic, _ string) (driver.Subscription, func(), error) {
	name := rand.Text()
	if _, err := h.admin.CreateSubscription(ctx, h.topics[topic], name, nil); err != nil {
		return nil, nil, err
	}
	return h.openSubscription(ctx, h.topics[topic], name), func() {}, nil
}

func (h *harness) MakeNonexistentTopic(ctx context.Context) (driver.Topic, error) {
	return h.openTopic(ctx, "missing"), nil
}

func (h *harness) MakeNonexistentSubscription(ctx context.Context) (driver.Subscription, func(), error) {
	return h.openSubscription(ctx, "missing", "missing"), func() {}, nil
}

func (*harness) Close()                              {}
func (*harness) MaxBatchSizes() (send, acks int)     { return 1, 1 }
func (*harness) SupportsMultipleSubscriptions() bool { return true }

// asTest reaches the SDK's own types through the portable ones.
type asTest struct{}

func reaches[T any](as func(any) bool) (*T, error) {
	var value *T
	if !as(&value) || value == nil {
		return nil, fmt.Errorf("As gives no %T", value)
	}
	return value, nil
}

func isNotFound(err error) error {
	if coded, ok := errors.AsType[*azservicebus.Error](err); !ok || coded.Code != azservicebus.CodeNotFound || gcerrors.Code(err) != gcerrors.NotFound {
		return fmt.Errorf("want the code for not found in: %w", err)
	}
	return nil
}

func (asTest) Name() string { return "the SDK's types" }

func (asTest) TopicCheck(topic *pubsub.Topic) error {
	_, err := reaches[azservicebus.Sender](topic.As)
	return err
}

func (asTest) SubscriptionCheck(subscription *pubsub.Subscription) error {
	_, err := reaches[azservicebus.Receiver](subscription.As)
	return err
}

func (asTest) BeforeSend(as func(any) bool) error {
	m, err := reaches[azservicebus.Message](as)
	if err == nil {
		m.Subject = new("set through As")
	}
	return err
}

func (asTest) MessageCheck(portable *pubsub.Message) error {
	m, err := reaches[azservicebus.ReceivedMessage](portable.As)
	if err == nil && (m.Subject == nil || *m.Subject != "set through As") {
		return errors.New("the subject was lost")
	}
	return err
}

func (asTest) AfterSend(func(any) bool) error                                 { return nil }
func (asTest) TopicErrorCheck(_ *pubsub.Topic, err error) error               { return isNotFound(err) }
func (asTest) SubscriptionErrorCheck(_ *pubsub.Subscription, err error) error { return isNotFound(err) }
