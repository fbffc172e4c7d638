"""One HTTP host's connections and pace. By default, reads keep within what free services allow."""

import asyncio
import re
import ssl
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext

import httpx

from wellhead.cloud.aggregator.outside.errors import SourceError
from wellhead.cloud.model.config import Host

_READS_A_SECOND, _POSTS_A_SECOND = 9.5, 20  # the first is under 600 a minute
_CONNECTIONS = 32
_SLOW_S = 1
_LONGEST_LINE_S = 30  # the events that wait for a row go on without it after 70 s
_PATIENCE_S = 10  # a read that would have to wait longer for its host fails at once
_OPEN_METEO = re.compile(r"(?!customer-)[\w\-]+\.open-meteo\.com")  # its free service
_OPEN_METEO_QUOTAS = {3600: 5000, 86_400: 10_000}  # seconds: requests


class Gate:
    def __init__(self, name: str, host: Host, tls: ssl.SSLContext) -> None:
        self.name = name
        self.host = host
        self.rebuffs = 0  # in a row
        self.has_complained = False
        self._quotas = _OPEN_METEO_QUOTAS if _OPEN_METEO.fullmatch(name) else {}
        connections = host.connections or (1 if self._quotas else _CONNECTIONS)
        # A bare transport keeps no cookies, follows no redirect and reads no proxy settings.
        limits = httpx.Limits(max_connections=connections, max_keepalive_connections=8)
        self.transport = httpx.AsyncHTTPTransport(verify=tls, limits=limits)
        self._slots = asyncio.Semaphore(connections)
        self._queue, self._reads = asyncio.Lock(), asyncio.Lock()
        self._began_s = deque[float](maxlen=max(self._quotas.values(), default=0))
        self._next_s = self._paused_until_s = 0.0
        self._reading: dict[asyncio.Future[None], float] = {}  # with when each began
        self._is_slow = False

    def pause(self, seconds: float) -> None:
        self._paused_until_s = max(self._paused_until_s, time.monotonic() + seconds)

    @asynccontextmanager
    async def turn(self, is_post: bool) -> AsyncIterator[None]:
        while True:
            # Outside the queue, so that a post that waits does not hold up the refusal of reads.
            while (wait_s := self._paused_until_s - time.monotonic()) > 0:
                if wait_s > _PATIENCE_S and not is_post:
                    cause = f"{self.name} has asked for no requests for another {wait_s:.0f} s"
                    raise SourceError(cause, retry_after_s=wait_s)
                await asyncio.sleep(wait_s)
            is_free = is_post or self.host.connections or self.host.rate
            async with nullcontext() if is_free else self._in_line(), self._slots:
                if await self._pace(_POSTS_A_SECOND if is_post else _READS_A_SECOND):
                    began_s = time.monotonic()
                    yield
                    self._is_slow = time.monotonic() - began_s > _SLOW_S
                    return

    @asynccontextmanager
    async def _in_line(self) -> AsyncIterator[None]:
        """A read waits for those before it, unless they hang or one at a time is too slow."""
        asked_s = time.monotonic()
        async with self._reads:
            is_late = self._is_slow or time.monotonic() - asked_s > _LONGEST_LINE_S
            patience_s = _PATIENCE_S if self.has_complained else 0 if is_late else _SLOW_S
            for before, began_s in list(self._reading.items()):
                if (left_s := began_s + patience_s - time.monotonic()) > 0:
                    await asyncio.wait([before], timeout=left_s)
            done = asyncio.get_running_loop().create_future()
            self._reading[done] = time.monotonic()
        try:
            yield
        finally:
            del self._reading[done]
            done.set_result(None)

    async def _pace(self, usual_rate: float) -> bool:
        """False if the host asked for a pause meanwhile."""
        async with self._queue:
            if self._paused_until_s <= time.monotonic():
                await asyncio.sleep(self._next_s - time.monotonic())
            if self._paused_until_s > (now_s := time.monotonic()):
                return False
            self._next_s = now_s + 1 / (self.host.rate or usual_rate)
            self._began_s.append(now_s)
            for seconds, most in self._quotas.items():
                if len(self._began_s) >= most:
                    self.pause(self._began_s[-most] + seconds + 1 - now_s)
            return True
