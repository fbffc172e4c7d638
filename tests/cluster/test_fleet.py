"""The fleet world on Mosquitto, PostgreSQL, two aggregators and Flink, through kills and rescaling.

`make test-cluster` runs it.
"""

import os
import re
import signal
import threading
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import pytest

from tests.cloud.flink.rig import comparable
from tests.end_to_end.plant import WELLHEAD, Plant, free_port, until
from tests.postgres import postgres_server, sql
from wellhead.cloud.client.group import Group
from wellhead.cloud.client.naming import named
from wellhead.simulator import Replay
from wellhead.simulator.worlds.fleet import Fleet
from wellhead.simulator.worlds.script import Scripted
from wellhead.simulator.worlds.spread_stage import SpreadStage

EXAMPLES = Path(__file__).parents[2] / "examples"
RULES = {"fleet": ["cabs"], "city": ["supply", "fullest", "passed"]}
TAXIS = 60
SLOW_S = 300


class Taxis(threading.Thread):
    """Real agents. `events` is what their receivers gave them."""

    def __init__(self, folders, monkeypatch):
        super().__init__()
        self.events, self.ending = [], threading.Event()
        self.group = Group(named(folders))
        self.stage = SpreadStage(self.group, print, self.ending)
        read = Scripted.read

        def read_aloud(*arguments):
            times, records = read(*arguments)
            self.events += [{"ts": t / 1000, **r} for t, r in zip(times, records, strict=True)]
            return times, records

        def apart(track, micros):  # events of one time have no agreed order across aggregators
            return ((t + micros, fix) for t, fix in track())

        monkeypatch.setattr(Scripted, "read", read_aloud)
        tracks = Fleet(devices=TAXIS).tracks.items()
        world = Fleet(tracks={n: partial(apart, t, i) for i, (n, t) in enumerate(tracks)})
        self.stage.add(world.cast(self.stage.curtain))

    def run(self):
        while not self.ending.is_set():
            self.stage.wait(0.2)

    def close(self):
        self.ending.set()
        self.join()
        self.stage.close()
        self.group.close()


def listening_addresses(pids):
    sockets = {os.readlink(fd) for pid in pids for fd in Path(f"/proc/{pid}/fd").iterdir()}
    tables = [Path(f"/proc/net/{name}").read_text().splitlines()[1:] for name in ("tcp", "tcp6")]
    rows = [line.split() for table in tables for line in table]
    return {r[1].split(":")[0] for r in rows if r[3] == "0A" and f"socket:[{r[9]}]" in sockets}


@pytest.mark.timeout(1800)
def test_the_rows_are_those_of_a_replay(tmp_path, mosquitto, monkeypatch):
    with ExitStack() as stack:
        store, shared, port = (
            stack.enter_context(postgres_server()),
            tmp_path / "shared",
            free_port(),
        )
        desk, east, west = (
            stack.enter_context(closing(Plant(tmp_path / name)))
            for name in ("desk", "east", "west")
        )
        folders = [east.folder.path, west.folder.path]
        desk.env |= {"WELLHEAD_DATA": os.pathsep.join(map(str, folders)), "WELLHEAD_STORE": store}
        desk.mosquitto(mosquitto, port)
        # A busy test machine must not make events late.
        for plant in east, west:
            plant.folder.path.mkdir()
            (plant.folder.path / "wellhead.toml").write_text("wait_ms = 15000\n")
        options = "--broker", f"mqtt://127.0.0.1:{port}", "--store", store, "--cluster", str(shared)
        east.serve("--shards", "0-31", *options)
        west.serve("--shards", "32-63", *options)

        flink = desk.start("flink", *WELLHEAD, "cluster", "up", shared, "--parallelism", "1")
        stack.callback(flink.wait, SLOW_S)
        stack.callback(flink.terminate)

        def processes():
            assert flink.poll() is None, desk.output("flink")
            found = re.findall(r"Process +(\d+) (\S+)", desk.output("flink"))
            return len(found) == 3 and {name: int(pid) for pid, name in found}

        def status():
            time.sleep(1)  # each is a process, and waiting must not starve the taxis
            return desk.json("cluster", "status", shared)[0]

        def goes_on(what):
            """Until Flink has stored newer rows, and has a checkpoint that is newer still."""
            since_s = time.time()
            newest = "SELECT extract(epoch FROM max(time)) FROM wellhead.rows WHERE rule = 'supply'"
            until(lambda: time.sleep(1) or (sql(store, newest)[0][0] or 0) > since_s, what, SLOW_S)
            since_ms = time.time() * 1000
            until(lambda: (status()["job"].get("checkpoint") or 0) > since_ms, what, SLOW_S)

        def rescale(parallelism):
            command = "cluster", "submit", shared, "--parallelism", str(parallelism)
            assert desk.start("submit", *WELLHEAD, *command).wait(SLOW_S) == 0
            assert re.search(r"from \S+/savepoint-\S+$", desk.output("submit"))
            goes_on(f"rows at parallelism {parallelism}")
            assert status()["job"]["parallelism"] == parallelism

        pids = until(processes, "Flink", SLOW_S)
        taxis = Taxis(folders, monkeypatch)
        taxis.start()
        stack.callback(taxis.close)
        for policy in RULES:
            desk.json("push", EXAMPLES / f"{policy}.policy")
        refused = desk.command("push", EXAMPLES / "friends.policy")
        assert refused.returncode and "cannot look up `status`" in refused.stderr
        taxis.stage.curtain.rose_us = time.time_ns() // 1_000_000_000 * 1_000_000 + 4_000_000
        goes_on("the first rows")
        loopback = {"0100007F", "0000000000000000FFFF00000100007F", "0" * 24 + "01000000"}
        assert set() < listening_addresses(pids.values()) <= loopback

        rescale(2)
        os.kill(pids["task-manager-1"], signal.SIGKILL)
        goes_on("rows after a task manager's death")
        assert status()["job"]["failures"]
        west.kill(west.server)
        until(lambda: status()["clock"] < time.time() * 1000 - 20_000, "the clock to wait", SLOW_S)
        west.serve("--shards", "32-63", *options)
        goes_on("rows after an aggregator's death")
        rescale(1)

        end_us = taxis.stage.curtain.fell_us = time.time_ns() // 1000 + 1_000_000
        end_ms = end_us // 1000 + 21_000  # by then every window has closed
        until(lambda: status()["clock"] > end_ms, "the last windows", SLOW_S)
        events = sorted(taxis.events, key=lambda event: event["ts"])
        for policy, rules in RULES.items():
            path = EXAMPLES / f"{policy}.policy"
            text = path.read_text().replace('devices kind == "taxi"', "")
            replay = Replay(text, engine="reference", filename=str(path))
            expected = [*replay.push("gps", events), *replay.advance(end_ms)]
            for rule in rules:
                wanted = comparable(row for row in expected if row["_rule"] == rule)
                export = partial(desk.json, "export", f"{policy}.{rule}")
                until(lambda: len(export()) >= len(wanted), f"the rows of {rule}")  # noqa: B023
                print(f"{policy}.{rule}: {len(wanted):,} rows from {len(events):,} events")
                assert wanted and comparable(export()) == wanted, rule
        # Cells with equal counts may come in either order.
        busiest = [row["fixes"] for row in desk.json("query", "city.busiest")]
        assert busiest == [row["fixes"] for row in replay.query("busiest")]
        assert not status()["counters"] and not status()["stopped"]
