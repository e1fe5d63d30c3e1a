import os
import uuid
from collections.abc import Iterator
from typing import Any

import pytest
from azure.servicebus import ServiceBusClient, TransportType
from azure.servicebus.management import ServiceBusAdministrationClient

PLAIN = os.environ["GATEWAY"]
SECURE = PLAIN.replace(";UseDevelopmentEmulator=true", "")
WAIT = 60
LOCK_DURATION = "PT10S"
PAST_THE_LOCK = 12

admin = ServiceBusAdministrationClient.from_connection_string(PLAIN)


def new_queue(**settings: Any) -> str:
    return admin.create_queue(f"py-{uuid.uuid4()}", **settings).name


@pytest.fixture
def client() -> Iterator[ServiceBusClient]:
    with ServiceBusClient.from_connection_string(PLAIN) as client:
        yield client


@pytest.fixture(params=[TransportType.Amqp, TransportType.AmqpOverWebsocket], ids=["TLS", "WebSockets"])
def secure_options(request: pytest.FixtureRequest) -> dict[str, Any]:
    """With TLS the SDK ignores the connection string's port, so the gateway is named as a custom endpoint."""
    endpoint = SECURE.split(";")[0].removeprefix("Endpoint=")
    return {"transport_type": request.param, "custom_endpoint_address": endpoint, "connection_verify": os.environ["GATEWAY_CA"]}
