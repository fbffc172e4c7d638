"""The default pace, against a mock with Open-Meteo's published limits. No socket is opened."""

import asyncio
import selectors
import time
from collections import Counter

import httpx
import pytest

from wellhead.cloud.aggregator.outside.errors import SourceError
from wellhead.cloud.connectors.gate import Gate
from wellhead.cloud.connectors.http import Http
from wellhead.cloud.model.config import Config, Host

LIMITS = {60: 600, 3600: 5000, 86_400: 10_000}


class Service:
    def __init__(self, reply_s=lambda request: 0, at_once=1):
        self.reply_s, self.at_once, self.busy, self.refused = reply_s, at_once, 0, 0
        self.used = Counter()

    async def serve(self, request):
        windows = [(seconds, time.monotonic() // seconds) for seconds in LIMITS]
        if self.busy >= self.at_once or any(self.used[w] >= LIMITS[w[0]] for w in windows):
            self.refused += 1
            return 429
        self.used.update(windows)
        self.busy += 1
        await asyncio.sleep(self.reply_s(request))
        self.busy -= 1
        return 200


@pytest.fixture
def run(monkeypatch):
    """Runs a story on a clock that jumps whenever the loop would wait."""
    now_s = [0.0]

    class Jumping(selectors.SelectSelector):
        def select(self, timeout):
            now_s[0] += timeout
            return []

    def run(service, story):
        async def handle(request):
            return httpx.Response(await service.serve(request), stream=httpx.ByteStream(b"{}"))

        with monkeypatch.context() as patch:
            patch.setattr(httpx, "AsyncHTTPTransport", lambda **_: httpx.MockTransport(handle))
            patch.setattr(time, "monotonic", lambda: now_s[0])
            with asyncio.Runner(
                loop_factory=lambda: asyncio.SelectorEventLoop(Jumping())
            ) as runner:
                return runner.run(story())

    return run


def read(paths, **settings):
    async def story():
        http = Http(Config(hosts={"weather.example": Host(**settings)}))

        async def get(path):
            while True:
                try:
                    await http.get(f"http://weather.example/{path}")
                    return time.monotonic()
                except SourceError as error:
                    await asyncio.sleep(error.retry_after_s)

        return await asyncio.gather(*map(get, paths))

    return story


@pytest.mark.parametrize(("reply_s", "keys"), [(0.01, 700), (0.3, 50), (0.9, 20)])
def test_the_defaults_earn_no_429_and_waste_no_time(run, reply_s, keys):
    service = Service(lambda request: reply_s)
    assert max(run(service, read(range(keys)))) < keys * max(reply_s, 0.1) * 1.1
    assert service.refused == 0


def test_a_read_that_hangs_holds_the_next_up_for_one_second(run):
    service = Service(lambda request: 60 if request.url.path == "/0" else 0.01, at_once=32)
    assert max(run(service, read(range(10)))[1:]) < 2


def test_a_slow_host_is_read_in_parallel_until_it_complains(run):
    assert max(run(Service(lambda request: 3, at_once=32), read(range(100)))) < 17
    strict = Service(lambda request: 3)
    run(strict, read(range(100)))
    assert strict.refused == 1


def test_a_long_line_is_served_before_its_events_stop_waiting(run):
    assert max(run(Service(lambda request: 0.9, at_once=32), read(range(256)))) < 70


def test_a_host_with_a_rate_of_its_own_gets_it(run):
    assert max(run(Service(lambda request: 0.3, at_once=32), read(range(100), rate=50))) < 3


def test_open_meteos_hourly_and_daily_quotas_are_kept(run):
    service = Service(lambda request: 5 if request % 1000 == 0 else 0)

    async def story():
        gate = Gate("api.open-meteo.com", Host(), None)

        async def ask(first):
            for number in range(first, 10_100, 4):
                while True:
                    try:
                        async with gate.turn(is_post=False):
                            await service.serve(number)
                        break
                    except SourceError as error:
                        await asyncio.sleep(error.retry_after_s)

        await asyncio.gather(*map(ask, range(4)))

    run(service, story)
    assert service.refused == 0 and service.used[86_400, 0] == 10_000
