"""The embedded MQTT broker: amqtt, on loopback only, for trying things on one machine."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from amqtt.broker import Broker  # type: ignore[import-untyped]

from wellhead.cloud.model.sockets import LOOPBACK, listen

# amqtt queues without bound for a subscriber that has stopped reading.
_MAX_UNSENT_BYTES = 16 << 20
_log = logging.getLogger("wellhead")


@asynccontextmanager
async def embedded_broker(port: int) -> AsyncIterator[None]:
    advice = "stop what uses it, or set `broker_port` in wellhead.toml and in the devices' files"
    listener = listen(LOOPBACK, port, "the embedded broker", advice)
    # It logs a traceback for every client that goes away without saying so.
    for name in ("amqtt", "transitions"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    broker = Broker(
        {
            "listeners": {"default": {"type": "external"}},
            "plugins": {
                "amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}
            },
        }
    )
    clients: set[asyncio.StreamWriter] = set()

    async def serve_client(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        clients.add(writer)
        try:
            with suppress(Exception, asyncio.CancelledError):
                await broker.stream_connected(reader, writer, "default")
        finally:
            clients.discard(writer)
            writer.close()

    async def drop_stalled_clients() -> None:
        while True:
            await asyncio.sleep(1)
            for writer in list(clients):
                if writer.transport.get_write_buffer_size() > _MAX_UNSENT_BYTES:
                    _log.warning("Disconnected an MQTT client that had stopped reading.")
                    writer.transport.abort()

    await broker.start()
    server = await asyncio.start_server(serve_client, sock=listener)
    watch = asyncio.create_task(drop_stalled_clients())
    try:
        yield
    finally:
        watch.cancel()
        server.close()
        for writer in list(clients):
            writer.transport.abort()
        with suppress(TimeoutError):
            await asyncio.wait_for(broker.shutdown(), 3)
