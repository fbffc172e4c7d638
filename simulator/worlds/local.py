"""A stage in real time with an aggregator and a broker of its own, in a temporary folder."""

import asyncio
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from threading import Event
from typing import Any

from wellhead.cloud.client.http import Client
from wellhead.cloud.server.process import Options, run_aggregator
from wellhead.cloud.storage.folder import DataFolder
from wellhead.simulator.worlds.live_stage import LiveStage
from wellhead.simulator.worlds.stage import Show
from wellhead.simulator.worlds.world import World


@contextmanager
def local_stage(
    world: World[Any], show: Show, stop: Event, port: int | None = None
) -> Iterator[LiveStage]:
    with ExitStack() as stack:
        folder = DataFolder(Path(stack.enter_context(tempfile.TemporaryDirectory("-wellhead"))))
        (folder.path / "wellhead.toml").write_text(world.configure(folder.path))
        url = stack.enter_context(_aggregator(folder, Options(port=port)))
        client = stack.enter_context(closing(Client(url, folder.admin_token())))
        stage = stack.enter_context(closing(LiveStage(client, show, stop)))
        way_in = stage.call("POST", "signin-codes", body={"name": "demo", "role": "admin"})
        stage.directions = (
            f"Watch it in a browser (this link signs in once): {url}{way_in['path']}\n"
            f"Or from another terminal: wellhead devices --data {folder.path}\n"
        )
        yield stage


@contextmanager
def _aggregator(folder: DataFolder, options: Options) -> Iterator[str]:
    """What `wellhead serve` runs, on a thread. Gives its address."""
    started: Future[tuple[str, Callable[[], object]]] = Future()

    async def serve() -> None:
        loop, done = asyncio.get_running_loop(), asyncio.Event()
        async with run_aggregator(folder, options) as running:
            started.set_result((running.url, lambda: loop.call_soon_threadsafe(done.set)))
            await done.wait()

    with ThreadPoolExecutor(1) as thread:
        serving = thread.submit(asyncio.run, serve())
        either: list[Future[Any]] = [started, serving]
        wait(either, return_when="FIRST_COMPLETED")
        if not started.done():
            serving.result()  # raises why it could not start
        url, finish = started.result()
        try:
            yield url
        finally:
            if not serving.done():
                finish()
            serving.result()
