"""The bounds on event streams."""

import asyncio
from collections import Counter
from types import SimpleNamespace as Some

import pytest

from wellhead.cloud.api import streaming
from wellhead.cloud.model.errors import UnavailableError


def test_a_client_that_stops_reading_is_queued_nothing_and_gives_up_its_place(monkeypatch):
    monkeypatch.setattr(streaming, "STALLED_S", 0.2)
    monkeypatch.setattr(streaming, "MAX_STREAMS", 1)
    counters, made, closed = Counter(), [], []

    async def chunks():
        try:
            while True:
                made.append("data: 1\n\n")
                yield made[-1]
        finally:
            closed.append(True)

    async def story():
        stalled = asyncio.Event()

        async def send(message):
            if len(made) == 3:
                stalled.set()
                await asyncio.Future()

        service = Some(stopping=asyncio.Event(), aggregator=Some(state=Some(counters=counters)))
        request = Some(app=Some(state=Some(streams=set())), state=Some(is_revoked=lambda: False))
        response = streaming.EventStream(request, service, chunks())
        serving = asyncio.create_task(
            response({"type": "http", "method": "GET"}, asyncio.Future, send)
        )
        await stalled.wait()
        with pytest.raises(UnavailableError):
            streaming.EventStream(request, service, chunks())
        await serving
        return request.app.state.streams

    assert asyncio.run(story()) == set()
    assert (len(made), closed) == (3, [True])
    assert counters["event streams closed: not reading"] == 1
