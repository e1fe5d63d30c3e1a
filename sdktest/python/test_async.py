import asyncio
import uuid
from typing import Any

from azure.servicebus import NEXT_AVAILABLE_SESSION, ServiceBusMessage, ServiceBusSubQueue
from azure.servicebus.aio import AutoLockRenewer, ServiceBusClient
from azure.servicebus.aio.management import ServiceBusAdministrationClient

from conftest import LOCK_DURATION, PAST_THE_LOCK, PLAIN, SECURE, WAIT, new_queue


async def send(client: ServiceBusClient, queue: str, *bodies: str, session_id: str | None = None) -> None:
    async with client.get_queue_sender(queue) as sender:
        await sender.send_messages([ServiceBusMessage(body, session_id=session_id) for body in bodies])


def test_locks_are_renewed_automatically() -> None:
    async def hold(session_id: str | None) -> None:
        queue = new_queue(lock_duration=LOCK_DURATION, requires_session=session_id is not None)
        async with ServiceBusClient.from_connection_string(PLAIN) as client, AutoLockRenewer() as renewer:
            await send(client, queue, "slow", session_id=session_id)
            async with client.get_queue_receiver(queue, session_id=session_id, auto_lock_renewer=renewer) as receiver:
                [message] = await receiver.receive_messages(max_wait_time=WAIT)
                await asyncio.sleep(PAST_THE_LOCK)
                await receiver.complete_message(message)
                assert await receiver.peek_messages(sequence_number=1) == []

    async def run() -> None:
        await asyncio.gather(hold(None), hold("s"))

    asyncio.run(run())


def test_workers_take_a_session_each() -> None:
    queue, want = new_queue(requires_session=True), [str(n) for n in range(20)]

    async def work(client: ServiceBusClient, all_hold_one: asyncio.Barrier) -> tuple[str, list[str]]:
        got = []
        async with client.get_queue_receiver(queue, session_id=NEXT_AVAILABLE_SESSION, max_wait_time=WAIT) as receiver:
            await asyncio.wait_for(all_hold_one.wait(), WAIT)
            async for message in receiver:
                await receiver.complete_message(message)
                got.append(str(message))
                if len(got) == len(want):
                    break
            await receiver.session.set_state("done")
            assert await receiver.session.get_state() == b"done"
            return str(receiver.session.session_id), got

    async def run() -> None:
        async with ServiceBusClient.from_connection_string(PLAIN) as client:
            for session_id in "abc":
                await send(client, queue, *want, session_id=session_id)
            barrier = asyncio.Barrier(3)
            assert dict(await asyncio.gather(*(work(client, barrier) for _ in "abc"))) == dict.fromkeys("abc", want)

    asyncio.run(run())


def test_a_large_message_is_deferred_and_dead_lettered(secure_options: dict[str, Any]) -> None:
    queue, body = new_queue(), "relbus" * 150_000

    async def run() -> None:
        async with ServiceBusClient.from_connection_string(SECURE, **secure_options) as client:
            await send(client, queue, body)
            async with client.get_queue_receiver(queue) as receiver:
                [message] = await receiver.receive_messages(max_wait_time=WAIT)
                await receiver.defer_message(message)
                assert message.sequence_number
                [message] = await receiver.receive_deferred_messages(message.sequence_number)
                await receiver.dead_letter_message(message, reason="why")
            async with client.get_queue_receiver(queue, sub_queue=ServiceBusSubQueue.DEAD_LETTER) as receiver:
                [message] = await receiver.receive_messages(max_wait_time=WAIT)
                assert (str(message), message.dead_letter_reason) == (body, "why")

    asyncio.run(run())


def test_admin() -> None:
    async def run() -> None:
        name = f"py-{uuid.uuid4()}"
        async with ServiceBusAdministrationClient.from_connection_string(PLAIN) as admin:
            await admin.update_queue(await admin.create_queue(name), max_delivery_count=4)
            assert [q.max_delivery_count async for q in admin.list_queues() if q.name == name] == [4]
            await admin.delete_queue(name)
            assert name not in [q.name async for q in admin.list_queues()]

    asyncio.run(run())
