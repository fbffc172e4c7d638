"""A file or a message of a later release is refused by name, and no byte of it is changed."""

import asyncio
import hmac
import re
import sqlite3
from contextlib import closing
from hashlib import sha256

import cbor2
import pytest

from tests.edge.agent.bench import DEVICE, KEY, Bench
from tests.end_to_end.plant import Plant, free_port
from tests.formats.test_format_1 import Resumed
from wellhead.cloud.model.errors import RefusedError
from wellhead.cloud.server.process import Options, run_aggregator
from wellhead.cloud.storage.folder import DataFolder
from wellhead.edge.pi.config import read_config
from wellhead.edge.pi.device import Device
from wellhead.edge.pi.table import ConfigError
from wellhead.protocol import topics


def contents(folder):
    """But for the files that only hold locks."""
    files = [path for path in folder.rglob("*") if path.is_file() and path.stat().st_size]
    return {path: path.read_bytes() for path in files if not path.name.endswith("-shm")}


def newer_text(path):
    text, count = re.subn(r'(?m)^( *"?format"? ?[=:] )1', r"\g<1>2", path.read_text())
    assert count == 1
    path.write_text(text)


def newer_record(data):
    return cbor2.dumps(cbor2.loads(data) | {"format": 2})


def sql(statement):
    def change(path):
        with closing(sqlite3.connect(path)) as db, db:
            db.create_function("newer", 1, newer_record)
            assert db.execute(statement).rowcount

    return change


def newer_log(folder):
    path = max(folder.iterdir())
    path.write_bytes(path.read_bytes().replace(b"wellhead log\1", b"wellhead log\2", 1))


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("wellhead.toml", newer_text),
        ("tokens.json", newer_text),
        ("addresses.json", newer_text),
        ("log", newer_log),
        ("store.sqlite", sql("PRAGMA user_version = 3")),
        ("store.sqlite", sql("UPDATE checkpoint SET state = newer(state)")),
    ],
)
def test_a_data_folder(v1, name, change):
    folder = DataFolder(v1 / "data")
    folder.remember(url=None, broker_port=free_port())
    change(folder.path / name)
    before = contents(v1)

    async def serve():
        async with run_aggregator(folder, Options(port=0)):
            pass

    with pytest.raises(RefusedError, match=r"has format \d.* reads format \d: upgrade"):
        asyncio.run(serve())
    assert contents(v1) == before


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("pi.toml", newer_text),
        ("pi.state/agent.db", sql("PRAGMA user_version = 2")),
        *(
            ("pi.state/agent.db", sql(f"UPDATE records SET data = newer(data) WHERE {which}"))
            for which in ("name LIKE 'plan-%'", "name LIKE 'state-%'", "name LIKE 'frame-%'")
        ),
    ],
)
def test_a_pi(v1, name, change):
    change(v1 / name)
    before = contents(v1)
    with pytest.raises(ConfigError, match=r"has format 2.* reads 1"):
        Device(read_config(v1 / "pi.toml", v1), print)
    assert contents(v1) == before


def test_a_board(v1, micropython):
    flash, settings = v1 / "board.state/flash", v1 / "board.toml"
    # The port in the sample may be anybody's by now.
    settings.write_text(re.sub(r"(127\.0\.0\.1):\d+", rf"\1:{free_port()}", settings.read_text()))
    [path] = flash.glob("plan-*")
    record = newer_record(path.read_bytes()[:-8])
    path.write_bytes(record + sha256(record).digest()[:8])
    before = contents(flash)
    with closing(Plant(v1)) as plant:
        done = plant.command("agent", "board.toml", "--engine", "micropython")
    assert done.returncode and "has format 2; this release reads 1" in done.stderr
    assert "Traceback" not in done.stderr
    assert contents(flash) == before


def newer_envelope(key, topic, message):
    body = b"\2\0" + cbor2.dumps(message)
    return body + hmac.digest(key, len(topic).to_bytes(2) + topic.encode() + body, "sha256")


def test_a_message_to_the_aggregator(v1):
    key, topic = read_config(v1 / "pi.toml", v1).key, topics.up("pi")
    with closing(Resumed(v1)) as site:
        position = site.aggregator.state.position
        site.aggregator.receive(topic, newer_envelope(key, topic, {"type": "will"}), site.now)
        assert site.view("pi")["refused"] == {"format": 1}
        assert site.aggregator.state.position == position


def test_a_message_to_a_device():
    bench = Bench()
    fields = bench.push("out = tick |> store")
    bench.deliver(newer_envelope(KEY, topics.down(DEVICE), {"type": "remove", "policy": "p"}))
    bench.send("plan", **fields | {"plan": fields["plan"] | {"format": 2}})
    bench.run(5100)
    assert bench.heartbeat["counters"]["refused_format"] == 1
    assert "has format 2" in bench.status()["refused"]["reason"]
    assert bench.column()[:450] == list(range(450))
