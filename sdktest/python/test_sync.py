import os
import time
import uuid
from datetime import UTC, datetime, timedelta
from typing import Any

import pytest
from azure.core.exceptions import ClientAuthenticationError, ResourceExistsError, ResourceNotFoundError
from azure.servicebus import (
    NEXT_AVAILABLE_SESSION,
    AutoLockRenewer,
    ServiceBusClient,
    ServiceBusMessage,
    ServiceBusMessageState,
    ServiceBusReceivedMessage,
    ServiceBusReceiveMode,
    ServiceBusReceiver,
    ServiceBusSubQueue,
)
from azure.servicebus.amqp import AmqpAnnotatedMessage, AmqpMessageBodyType
from azure.servicebus.exceptions import MessagingEntityNotFoundError, ServiceBusAuthenticationError, SessionCannotBeLockedError
from azure.servicebus.management import CorrelationRuleFilter, ServiceBusAdministrationClient, SqlRuleAction, SqlRuleFilter

from conftest import LOCK_DURATION, PAST_THE_LOCK, PLAIN, SECURE, WAIT, admin, new_queue


def send(client: ServiceBusClient, queue: str, *bodies: str, session_id: str | None = None) -> None:
    with client.get_queue_sender(queue) as sender:
        sender.send_messages([ServiceBusMessage(body, session_id=session_id) for body in bodies])


def receive(receiver: ServiceBusReceiver, count: int) -> list[ServiceBusReceivedMessage]:
    messages: list[ServiceBusReceivedMessage] = []
    while len(messages) < count:
        more = receiver.receive_messages(count - len(messages), max_wait_time=WAIT)
        assert more, f"only {len(messages)} of {count} messages came"
        messages += more
    return messages


def texts(messages: list[ServiceBusReceivedMessage]) -> list[str]:
    return [str(message) for message in messages]


def test_locks_are_renewed_automatically(client: ServiceBusClient) -> None:
    queue, sessions = new_queue(lock_duration=LOCK_DURATION), new_queue(lock_duration=LOCK_DURATION, requires_session=True)
    send(client, queue, "slow")
    send(client, sessions, "slow", session_id="s")
    with (
        AutoLockRenewer(max_workers=4) as renewer,
        client.get_queue_receiver(queue, auto_lock_renewer=renewer) as plain,
        client.get_queue_receiver(sessions, session_id="s", auto_lock_renewer=renewer) as session,
    ):
        held = [(receiver, receive(receiver, 1)[0]) for receiver in (plain, session)]
        time.sleep(PAST_THE_LOCK)
        for receiver, message in held:
            receiver.complete_message(message)
            assert receiver.peek_messages(sequence_number=1) == []


def test_a_batch_is_iterated_in_order(client: ServiceBusClient) -> None:
    queue, want, got = new_queue(), [str(n) for n in range(200)], []
    with client.get_queue_sender(queue) as sender:
        batch = sender.create_message_batch()
        for body in want:
            batch.add_message(ServiceBusMessage(body))
        sender.send_messages(batch)
    with client.get_queue_receiver(queue, prefetch_count=20, max_wait_time=WAIT) as receiver:
        for message in receiver:
            receiver.complete_message(message)
            got.append(str(message))
            if len(got) == len(want):
                break
    assert got == want


def test_every_settlement(client: ServiceBusClient) -> None:
    queue = new_queue()
    send(client, queue, "complete", "abandon", "defer", "bury")
    with client.get_queue_receiver(queue) as receiver:
        assert texts(receiver.peek_messages(10)) == ["complete", "abandon", "defer", "bury"]
        complete, abandon, defer, bury = receive(receiver, 4)
        assert receiver.renew_message_lock(complete) > datetime.now(UTC)
        receiver.complete_message(complete)
        receiver.defer_message(defer)
        receiver.dead_letter_message(bury, reason="why", error_description="how")
        receiver.abandon_message(abandon)

        [again] = receive(receiver, 1)
        assert (str(again), again.delivery_count) == ("abandon", 1)
        receiver.complete_message(again)
        assert defer.sequence_number
        [deferred] = receiver.receive_deferred_messages(defer.sequence_number)
        assert (str(deferred), deferred.state) == ("defer", ServiceBusMessageState.DEFERRED)
        receiver.complete_message(deferred)
        assert receiver.receive_messages(max_wait_time=0.5) == []
    mode = ServiceBusReceiveMode.RECEIVE_AND_DELETE
    with client.get_queue_receiver(queue, sub_queue=ServiceBusSubQueue.DEAD_LETTER, receive_mode=mode) as receiver:
        [dead] = receive(receiver, 1)
        assert (str(dead), dead.dead_letter_reason, dead.dead_letter_error_description) == ("bury", "why", "how")


def test_schedules(client: ServiceBusClient) -> None:
    queue = new_queue()
    with client.get_queue_sender(queue) as sender, client.get_queue_receiver(queue) as receiver:
        due = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=2)
        sender.cancel_scheduled_messages(sender.schedule_messages(ServiceBusMessage("cancelled"), due + timedelta(hours=1)))
        sender.schedule_messages(ServiceBusMessage("due"), due)
        assert texts(receive(receiver, 1)) == ["due"]
        assert datetime.now(UTC) >= due


def test_sessions_keep_order_and_state(client: ServiceBusClient) -> None:
    queue = new_queue(requires_session=True)
    send(client, queue, "1", "2", "3", session_id="a")
    send(client, queue, "4", session_id="b")
    with client.get_queue_receiver(queue, session_id="a") as a:
        rival = ServiceBusClient.from_connection_string(PLAIN, retry_total=0)
        with pytest.raises(SessionCannotBeLockedError), rival, rival.get_queue_receiver(queue, session_id="a"):
            pass
        with client.get_queue_receiver(queue, session_id=NEXT_AVAILABLE_SESSION, max_wait_time=WAIT) as b:
            assert b.session.session_id == "b"
        assert texts(receive(a, 3)) == ["1", "2", "3"]
        a.session.set_state(b"\x00seen")
    with client.get_queue_receiver(queue, session_id="a") as a:
        assert a.session.get_state() == b"\x00seen"


def test_a_large_message(secure_options: dict[str, Any]) -> None:
    queue, body = new_queue(), "relbus" * 150_000
    with ServiceBusClient.from_connection_string(SECURE, **secure_options) as client, client.get_queue_receiver(queue) as receiver:
        send(client, queue, body)
        assert texts(receive(receiver, 1)) == [body]


def test_admin(client: ServiceBusClient) -> None:
    topic = admin.create_topic(f"py-{uuid.uuid4()}")
    admin.update_topic(topic, default_message_time_to_live=timedelta(days=1))
    assert admin.get_topic(topic.name).default_message_time_to_live == timedelta(days=1)
    target = new_queue()
    admin.create_subscription(topic.name, "forwarded", forward_to=target)
    admin.update_subscription(topic.name, admin.create_subscription(topic.name, "s"), max_delivery_count=3)
    subscriptions = admin.list_subscriptions(topic.name, max_page_size=1)
    assert [(s.name, s.max_delivery_count, (s.forward_to or "").endswith(f"/{target}")) for s in subscriptions] == [
        ("forwarded", 10, True),
        ("s", 3, False),
    ]

    values: dict[str, Any] = {"n": 1, "long": 2**40, "half": 0.5, "yes": True, "text": "t"}
    admin.create_rule(topic.name, "s", "equal", filter=CorrelationRuleFilter(label="s", properties=values))
    admin.create_rule(topic.name, "s", "big", filter=SqlRuleFilter("n > @n", {"@n": 5}), action=SqlRuleAction("SET big = TRUE"))
    admin.delete_rule(topic.name, "s", "$Default")
    big, equal = admin.list_rules(topic.name, "s")
    assert isinstance(big.filter, SqlRuleFilter) and big.filter.parameters == {"@n": 5}
    assert isinstance(equal.filter, CorrelationRuleFilter) and (equal.filter.label, equal.filter.properties) == ("s", values)
    admin.update_rule(topic.name, "s", big)
    with client.get_topic_sender(topic.name) as sender, client.get_subscription_receiver(topic.name, "s") as receiver:
        sender.send_messages([ServiceBusMessage(str(n), application_properties={"n": n}) for n in (1, 9)])
        assert receive(receiver, 1)[0].application_properties == {b"n": 9, b"big": True, b"RuleName": b"big"}
    with client.get_queue_receiver(target) as receiver:
        assert texts(receive(receiver, 2)) == ["1", "9"]

    assert admin.get_topic_runtime_properties(topic.name).subscription_count == 2
    with pytest.raises(ResourceExistsError):
        admin.create_topic(topic.name)
    admin.delete_topic(topic.name)
    with pytest.raises(ResourceNotFoundError):
        admin.get_topic(topic.name)

    queue = new_queue()
    send(client, queue, "1")
    admin.update_queue(admin.get_queue(queue), max_delivery_count=4)
    assert admin.get_queue_runtime_properties(queue).active_message_count == 1
    assert [q.max_delivery_count for q in admin.list_queues() if q.name == queue] == [4]
    assert admin.get_namespace_properties().messaging_sku == "RabbitMQ"


def test_refusals_have_the_sdks_own_types(client: ServiceBusClient) -> None:
    with pytest.raises(MessagingEntityNotFoundError):
        send(client, "absent", "1")
    wrong = PLAIN.replace("SharedAccessKey=", "SharedAccessKey=x")
    with pytest.raises(ServiceBusAuthenticationError), ServiceBusClient.from_connection_string(wrong, retry_total=0) as stranger:
        send(stranger, "samples", "1")
    with pytest.raises(ClientAuthenticationError):
        ServiceBusAdministrationClient.from_connection_string(wrong).get_topic("samples")


def test_samples_keep_every_section_and_type(client: ServiceBusClient) -> None:
    when, identifier = datetime(2030, 1, 2, 3, 4, 5, 678000, UTC), uuid.UUID("00112233445566778899aabbccddeeff")
    bodies: dict[str, Any] = {"data": b"\x00\xff\x01", "value": {"list": [-1, "two"]}, "sequence": [-1, "two"]}
    properties = dict(
        correlation_id="c", subject="s", to="t", reply_to="r", content_type="x/y", content_encoding="z", reply_to_group_id="g"
    )
    values: dict[Any, Any] = {"text": "né", "yes": True, "int": -7, "long": -(2**40), "double": 0.5, "time": when, "uuid": identifier}
    typed_values = {**values, "long": {"TYPE": "LONG", "VALUE": values["long"]}}  # The SDK takes any other integer for an int.
    with client.get_topic_sender("samples") as sender:
        for kind, body in bodies.items():
            sample = AmqpAnnotatedMessage(
                header={"priority": 7},
                properties={**properties, "message_id": f"python {kind}"},
                application_properties=typed_values,
                annotations={"x-note": "annotated"},
                footer={"x-sum": "footed"},
                **{f"{kind}_body": body},
            )
            sender.send_messages(sample)

    # The SDK reads text as bytes, and a time as milliseconds.
    read_bodies = {"data": [b"\x00\xff\x01"], "value": {b"list": [-1, b"two"]}, "sequence": [[-1, b"two"]]}
    read_values = {key.encode(): value for key, value in {**values, "text": "né".encode(), "time": 1893553445678}.items()}
    want = [(writer, kind) for writer in os.environ["GATEWAY_WRITERS"].split(",") for kind in bodies]
    with client.get_subscription_receiver("samples", "python") as receiver:
        for (writer, kind), message in zip(want, receive(receiver, len(want)), strict=True):
            got = message.raw_amqp_message
            assert message.message_id == f"{writer} {kind}"
            assert got.body_type == AmqpMessageBodyType(kind)
            assert (got.body if kind == "value" else list(got.body)) == read_bodies[kind]
            assert {name: getattr(got.properties, name).decode() for name in properties} == properties
            assert got.application_properties == read_values
            assert got.header and got.annotations
            note = None if writer == "java" else b"annotated"  # Java's SDK sends no annotation of a user's.
            assert (got.header.priority, got.annotations.get(b"x-note"), got.footer) == (7, note, {b"x-sum": b"footed"})
