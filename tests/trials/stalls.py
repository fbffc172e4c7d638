"""How long each request holds up the loop: `python -m tests.trials.stalls [DEVICES] [WORD…]`.

Every device is online and has five alarms. A stall is the CPU time that the whole process takes
between two turns of the loop, so a busy machine does not lengthen it.
"""

import asyncio
import base64
import gc
import json
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import httpx

from tests.cloud.aggregator.site import Site
from wellhead.cloud.api.app import create_app
from wellhead.cloud.api.context import Context
from wellhead.cloud.control.tokens import Caller, Role, Tokens

POLICY = "stream note = posted\nnotes = note |> store\nraw = s |> store\n"
POLICY += "".join(f"a{n} = s |> alarm when value > {n} |> store\n" for n in range(5))
POLICY += "query worst() = raw |> sort value desc\n"
P = "/api/policies/p"


def fleet(path, count):
    site = Site(path)
    site.push(POLICY)
    commit, site.commit = site.commit, site.deliver
    devices = [site.join(f"pump-{n:05}") for n in range(count)]
    commit()
    for device in devices:
        device.obey()
        device.frame(9)
        device.engines.clear()
        device.inbox.clear()
    commit()
    site.devices.clear()
    site.ms += 1000
    gc.collect()  # of the set-up's own rubbish
    return site


def requests():
    paths = ["/api/devices", "/api/status", "/api/policies", P, "/api/alarms", "/metrics"]
    paths += ["/api/devices/pmup-00001", "/api/alarms/figures?since=0&raises=true"]
    paths += [f"{P}/rules/raw/{each}" for each in ("latest", "tail?last=5000", "why")]
    paths += [f"{P}/rules/raw/rows?format={each}" for each in ("json", "csv")]
    yield from (("GET", path, None) for path in [*paths, "/openapi.json"])
    yield "POST", f"{P}/queries/worst", {}
    yield "POST", "/api/streams/note", [{"device": f"d{n}", "v": n / 7} for n in range(10_000)]
    files = {"unused.csv": base64.b64encode(bytes(23 << 20)).decode()}
    yield "POST", f"{P}/check", {"text": "?", "files": files}


async def measure(site, words):
    async def change(action):
        return action(site.now)

    service = SimpleNamespace(aggregator=site.aggregator, now=lambda: site.now, change=change)
    vars(service).update(problem=str, warnings=list, stopping=asyncio.Event(), next_rows=str)
    tokens = Tokens({"t": Caller("tester", Role.ADMIN)})
    app = create_app(Context(service, site.history, tokens, "", False, dict, None, None, None))

    async def call(method, url, body):
        pieces = [body[at : at + (1 << 16)] for at in range(0, len(body) or 1, 1 << 16)][::-1]
        headers = [(b"authorization", b"Bearer t"), (b"content-type", b"application/json")]
        scope = {"type": "http", "method": method, "path": url.path, "raw_path": b""}
        sent = []

        async def receive():
            await (asyncio.sleep(0) if pieces else asyncio.Future())
            return {"type": "http.request", "body": bytes(pieces.pop()), "more_body": bool(pieces)}

        async def send(message):
            sent.append(message.get("status") or len(message["body"]))

        await app(scope | {"query_string": url.query, "headers": headers}, receive, send)
        return sent[0], sum(sent[1:])

    await call("GET", httpx.URL("/api/me"), b"")
    for method, path, value in requests():
        if words and not any(word in path for word in words):
            continue
        body = memoryview(b"" if value is None else json.dumps(value).encode())
        task = asyncio.ensure_future(call(method, httpx.URL(path), body))
        began_s = last_s = time.process_time()
        longest_s = 0
        while not task.done():
            await asyncio.sleep(0.0001)
            longest_s, last_s = max(longest_s, time.process_time() - last_s), time.process_time()
        status, size = task.result()
        times = f"stall {longest_s * 1000:4.0f} ms of {(last_s - began_s) * 1000:5.0f} ms"
        print(f"{times}  {status} {size / 1e6:5.1f} MB  {method} {path}", flush=True)


def main(count="10000", *words):
    gc.set_threshold(50_000, 10, 20)  # as `serve` does
    with tempfile.TemporaryDirectory() as folder:
        site = fleet(Path(folder), int(count))
        asyncio.run(measure(site, words))
        site.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
