"""What is fuzzed. A target takes bytes, and raises if the product does more than refuse them."""

import atexit
import builtins
import json
import shutil
import tempfile
import tomllib
from contextlib import suppress
from functools import cache
from itertools import count
from pathlib import Path
from unittest.mock import patch

from tests.cloud.aggregator.site import START_US, Site
from tests.fuzz.trees import MARK, edited
from wellhead.cloud.language import PolicyError, compile_policy
from wellhead.cloud.runtime import PolicyRuntime
from wellhead.cloud.views.devices import device_views
from wellhead.cloud.views.policies import policy_view
from wellhead.edge.engine.core import Engine
from wellhead.edge.formats import FormatError, open_recording, read_table
from wellhead.edge.micropython import mqtt
from wellhead.protocol import cbor, cbor_board, cbor_host, columns, envelope, reader, topics

ROOT = Path(__file__).parents[2]
RECORDS = [
    {"device": "a", "value": 1.5 * n, "n": n * n, "s": "xy"[n % 2], "any": [None, 1, "z", [n]][n]}
    for n in range(4)
]
_BOOTS = count(2)


@cache
def scratch():
    folder = tempfile.mkdtemp(prefix="wellhead-fuzz-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


@cache
def policies():
    files = sorted((ROOT / "tests/cases").glob("*.toml"))
    cases = [case for file in files for case in tomllib.loads(file.read_text("utf-8"))["case"]]
    return [case["policy"] for case in cases]


def values_of(compiled):
    params = {name: param.default for name, param in compiled.params.items()}
    return {"params": params, "devices": {"a": {}}}


def policy(data):
    """What the checker accepts, both the aggregator and a device must be able to compile."""
    try:
        compiled = compile_policy(data.decode(errors="replace"))
    except PolicyError as error:
        assert str(error)
        return
    PolicyRuntime(compiled, lambda *_: None)
    if compiled.device_plan:
        Engine(compiled.device_plan, lambda *_: lambda *_: None, values_of(compiled))


@cache
def _plan(number):
    with suppress(PolicyError):
        compiled = compile_policy(policies()[number])
        return compiled.device_plan and {"plan": compiled.device_plan, **values_of(compiled)}


def plan(data):
    """A plan may fail in any way, which the agent catches, but none of its text becomes code."""
    original = _plan(int.from_bytes(data[:2], "little") % len(policies()))
    if not original:
        return
    values = edited(original, data[2:])
    sources, real = [], builtins.exec

    def watched(source, *scopes):
        sources.append(source if isinstance(source, str) else "")
        return real(source, *scopes)

    with patch.object(builtins, "exec", watched), suppress(Exception):
        engine = Engine(values.pop("plan"), lambda *_: lambda *_: None, values)
        for stream in original["plan"]["streams"]:
            records = [record | {"v": record["n"]} for record in RECORDS]
            engine.push(stream, [0, 1000, 2000, 3000], records)
        engine.advance(10_000)
    assert not any(MARK in source for source in sources)
    return sources


def board_cbor(data):
    """The board's reader and the host's agree, and what they read can be written again."""
    found = []
    for codec in cbor_board, cbor_host:
        try:
            found.append(repr(value := codec.loads(data)))
        except ValueError as error:
            found.append("bad key" if "a key" in str(error) else "refused")
        else:
            assert repr(codec.loads(codec.dumps(value))) == found[-1]
    if found[0] != "bad key":
        assert found[0] == found[1]
    elif found[1] != "refused":  # cbor2 takes a key of false for a repeat of the key 0
        assert len(cbor_host.dumps(value)) < len(data)
        assert repr(cbor_board.loads(cbor_host.dumps(value))) == found[1]


def board_mqtt(data):
    """Packets do not depend on how the socket cuts them, and none is held past the limit."""

    def packets(size):
        parser, found = mqtt.Parser(64), []
        with suppress(ValueError):
            for at in range(0, len(data), size):
                for first, body in parser.feed(data[at : at + size]):
                    found.append((first, body and bytes(body)))
                    if body is not None and first >> 4 == mqtt.PUBLISH:
                        mqtt.read_publish(first, body)
        return found

    whole = packets(len(data) or 1)
    assert whole == packets(1) == packets(7)
    assert all(len(body or b"") <= 64 for _, body in whole)


def _packed(channels):
    writer = columns.Writer()
    for n, record in enumerate(RECORDS):
        writer.add(n % channels, START_US + n * n, START_US + n * n, n + 1, dict(record))
    return writer.take()


def frame(data):
    message = {"boot": 1, "seq": 1, "oldest": 1, "progress": 0, "parts": data}
    with suppress(envelope.Refused):
        for part in reader.read_frame(message).parts:
            json.dumps([result[4] for result in part.results], allow_nan=False)


@cache
def _site():
    site = Site(scratch() / "data")
    site.join("a")
    site.run("raw = s |> store\nlast = s |> by value |> store latest")
    return site


def uplink(data, site=None):
    """No signed message from a faulty device stops the aggregator, its store or its views."""
    site = site or _site()
    device = site.devices["a"]
    device.boot = next(_BOOTS)
    head = {"boot": device.boot, "tick": 1}
    beat = head | {"type": "heartbeat", "every": 5000, "backlog": 0, "generation": 1}
    beat |= {"counters": {"resends": 1}, "streams": device.streams, "plans": device.plans}
    beat |= {"limit": 9000, "free": 1, "word": 4, "engine": "python", "outputs": {"o": {"safe": 0}}}
    results = head | {"type": "frame", "tick": 2, "origin": device.boot, "seq": 1, "oldest": 1}
    results |= {"after": 0, "backlog": 0, "shift": 0, "progress": START_US + 9}
    results["gaps"] = [{"reason": "restart", "from": START_US - 9, "to": START_US, "results": 1}]
    results["parts"] = [["p", device.plans["p"]["digest"], _packed(1)]]
    for message in edited([beat, results], data):
        if type(message) is dict and type(message.get("parts")) is list:
            message["parts"] = cbor.dumps(message["parts"])
        payload = envelope.seal(device.key, topics.up("a"), message)
        site.aggregator.receive(topics.up("a"), payload, site.now)
    site.wait(50)
    device.inbox.clear()
    shown = [*device_views(site.aggregator), *policy_view(site.aggregator, "p")["devices"]]
    json.dumps(shown, allow_nan=False)


def file(data):
    with suppress(FormatError):
        json.dumps(read_table(data, "f"), allow_nan=False)
    path = scratch() / "recording"
    path.write_bytes(data)
    with suppress(FormatError), open_recording(path) as recording:
        for batch in recording.batches():
            assert len(batch.times) == len(batch.records) > 0
            json.dumps(batch.records, allow_nan=False, ensure_ascii=False).encode()


def _edits():
    return [bytes([n, 0, n, n, 3 * n, 0, 1, n]) for n in range(40)]


_FILES = [
    "ts,device,v\n2025-01-01T00:00:00Z,a,1.5\n2025-01-01 00:00:01+01:00,b,NaN\n",
    '# note\nDate;Time;T [°C]\n31.12.2024;23:59:59,5;"1.234,5"\n01.01.2025;00:00:00;-2\n',
    "time\tv\n1/2/2025 1:00 PM\t1e3\n13/2/2025 2:00 AM\ttrue\n",
    '{"ts": 1735689600000, "v": {"a": [1, null]}, "_stream": "s"}\n{"ts": "2025-01-01"}\n',
    '[{"timestamp": 1735689600.5, "device_id": 7, "s": "\\u00e9"}]',
]
# Each target, and what gives its first inputs.
TARGETS = {
    "policy": (policy, lambda: [text.encode() for text in policies()]),
    "plan": (
        plan,
        lambda: [
            n.to_bytes(2, "little") + bytes([n % 256, 0, 0, 22]) for n in range(len(policies()))
        ],
    ),
    "cbor": (board_cbor, lambda: [cbor.dumps(RECORDS), cbor.dumps({1: [-(2**64), b"x", 0.1]})]),
    "mqtt": (
        board_mqtt,
        lambda: [b"\x20\x02\0\0" + mqtt.publish_head("é", n) + bytes(n) for n in (0, 9, 200)],
    ),
    "frame": (frame, lambda: [cbor.dumps([["p", "d", _packed(n)]]) for n in (1, 2)]),
    "uplink": (uplink, _edits),
    "file": (file, lambda: [text.encode(code) for text in _FILES for code in ("utf-8", "utf-16")]),
}
