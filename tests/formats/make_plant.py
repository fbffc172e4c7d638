"""Makes `v1/plant`: a busy aggregator's folder, its backup and its PostgreSQL, in format 1.

It is written for the code of commit 7cbb650, and runs with no other:

    mkdir release && git archive 7cbb650 | tar -x -C release
    PYTHONPATH=release/.view:release python tests/formats/make_plant.py FOLDER

The clock is a fake one that starts with 2025. The keys and tokens guard nothing.
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from wellhead.cloud.operations.backup import write_backup
from wellhead.cloud.server.tokens import Role, Tokens
from wellhead.cloud.server.watchdog import watching

from tests.cloud.aggregator.site import Site
from tests.postgres import postgres_server
from wellhead.cloud.storage.folder import DataFolder
from wellhead.cloud.storage.postgres import PostgresStore
from wellhead.cloud.storage.shipper import Shipper

SETTINGS = 'format = 1\nallow_hosts = ["127.0.0.1:18470"]\n'
PLANT = """param limit = 10 in 0..100
table lines = file("lines.csv") key device
stream load = posted
raw = s |> store
high = s |> alarm when value > limit |> store
fleet = s |> by all |> window 1min {total: sum(value)} |> store
each = load |> window 1h {total: sum(v), n: count()} |> store
whole = load |> by all |> window 1h {total: sum(v), n: count()} |> store
named = load |> set {line: lines[device].line, limit: limit} |> store keep 365d
hook = load |> filter v >= 100 |> post "http://127.0.0.1:18470/{device}"
"""
LINES = {"lines.csv": "device,line\na,north\nb,süd\n".encode()}
TRIED = "param gain = {} in 0..9\nscaled = s |> map {{v: value * gain}} |> store\n"
RUNAWAY = "stream {0} = posted\nr = {0} |> window 1us fill {{n: count()}} |> store\n"
PATIENT = {"every": 600_000}


class Story:
    def __init__(self, site):
        self.site, self.aggregator = site, site.aggregator
        self.operations = site.aggregator.operations
        self.tokens = Tokens({}, site.folder.tokens, lambda: site.now.us // 1000)
        self.facts = {"keys": {}, "tokens": {}}

    def before_the_checkpoint(self):
        site = self.site
        a, b = site.join("a", site="north"), site.join("b", site="south")
        site.run(PLANT.replace("whole =", "# whole ="), "plant", LINES)
        site.run(PLANT, "plant", LINES)
        site.run(TRIED.format(1), "tried")
        self.tune("plant", None, limit=20)
        self.tune("tried", None, gain=3)
        self.keys("early")
        self.token("viewer", Role.VIEW, None)
        self.token("monthly", Role.OPERATE, 30 * 86_400)
        self.token("left", Role.ADMIN, None)
        site.wait(1000)
        a.frame(1, 25)
        b.frame(2, 26)
        b.seq += 2
        b.frame(27, oldest=b.seq + 1)  # two frames were lost
        self.operations.acknowledge(self.alarm("a"), None, "seen", "ana", site.now)
        self.load(a=1, b=100)
        self.load(a=200)
        site.run("old = s |> store\n", "removed")
        a.frame(28)
        self.aggregator.remove("removed", "ana", site.now)
        site.commit()
        a.obey()  # b stays on it, so its frames may still come
        self.fail("early")
        for device in a, b:
            device.heartbeat(**PATIENT)

    def after_the_checkpoint(self):
        site = self.site
        a, b = site.devices["a"], site.devices["b"]
        self.tune("plant", "b", limit=21)
        self.operations.shelve(self.alarm("b"), 86_400, "known", "ben", site.now)
        self.keys("late")
        self.tokens.revoke("left")
        self.operations.note("admin", "revoke token", "Revoked the token of left", site.now)
        self.fail("late")
        self.load(b=4)
        site.ms = 61_000
        site.wait(50)
        for device in a, b:
            device.heartbeat(**PATIENT)
        a.frame()  # with its part of the first minute, which now waits for b's
        admitted = self.aggregator.admit("tried", TRIED.format(2), {})
        self.aggregator.deploy(admitted, "ana", site.now, (1, 3600))
        site.commit()
        a.obey()
        a.heartbeat(**PATIENT)
        self.facts["unsent"] = b.sealed("frame", **b.make_frame()).hex()

    def crash(self):
        """Between the log and the store, so only a replay gives these rows and this post."""
        self.site.post("load", device="b", v=300)
        commit = self.aggregator.take_commit(self.site.now)
        assert commit.checkpoint is None
        self.site.disk.log.append(commit.first, commit.entries)

    def keys(self, when):
        for fate in "revoked", "rotated", "replaced", "unenrolled":
            name, now = f"{when}-{fate}", self.site.now
            keys = self.facts["keys"][name] = [self.aggregator.enroll(name, {}, "admin", now).hex()]
            if fate == "revoked":
                self.aggregator.revoke_key(name, "admin", now)
            elif fate == "rotated":
                keys.append(self.aggregator.rotate_key(name, "admin", now).hex())
            elif fate == "replaced":
                keys.append(self.aggregator.enroll(name, {}, "admin", now, replace=True).hex())
            else:
                self.aggregator.unenroll(name, "admin", now)
        self.site.commit()

    def token(self, name, role, life_s):
        self.facts["tokens"][name] = self.tokens.issue(name, role, life_s, "admin")[0]

    def tune(self, policy, device, **values):
        self.operations.set_params(policy, values, [], device, "ana", self.site.now)
        self.site.commit()
        for each in self.site.devices.values():
            if "removed" not in each.plans:
                each.obey()

    def load(self, **values):
        for device, v in values.items():
            self.site.post("load", device=device, v=v)
        self.site.wait(100)

    def alarm(self, device):
        alarms = self.aggregator.ledger.board.alarms
        return next(name for name, alarm in alarms.items() if alarm.key == {"device": device})

    def fail(self, when):
        self.site.push(RUNAWAY.format(when), f"failed-{when}")
        with watching(self.aggregator.ledger.steps, limit_s=0.1):
            self.site.post(when, device="a")
            self.site.wait(1000)
        assert self.aggregator.deployment(f"failed-{when}").failure


def dump_postgres(site):
    with postgres_server() as url, closing(PostgresStore(url)) as remote:
        shipper = Shipper(site.disk.store, remote, site.folder.identity())
        while shipper.step():
            pass
        site.disk.store.expire(site.now.us)  # which saves how far it has got
        command = ["pg_dump", "--schema=wellhead", "--inserts", "--no-owner", url]
        text = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return re.sub(r"(?m)^(--.*|\\.*|SET .*|SELECT pg_catalog.set_config.*|)\n", "", text)


def main(out):
    out = Path(out)
    out.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        folder = DataFolder(Path(scratch))
        (folder.path / "wellhead.toml").write_text(SETTINGS)
        (folder.path / "devices.key").write_text("7e57" * 16 + "\n")
        folder.token_file.write_text("wh_test-sample-that-guards-nothing-0000000000\n")
        with closing(Site(folder.path, folder.config())) as site:
            story = Story(site)
            story.before_the_checkpoint()
            site.commit(checkpoint=True)
            site.aggregator._is_checkpoint_due = lambda now: False
            story.after_the_checkpoint()
            (out / "postgres.sql").write_text(dump_postgres(site), "utf-8")
            story.crash()
            with (out / "backup.zip").open("wb") as file:
                write_backup(folder, file)
            story.facts["keys"] |= {name: [each.key.hex()] for name, each in site.devices.items()}
            story.facts["ended_us"] = site.now.us
        shutil.copytree(folder.path, out / "data", ignore=shutil.ignore_patterns("lock"))
        (out / "facts.json").write_text(json.dumps(story.facts, indent=1) + "\n")
        for path in filter(Path.is_file, out.rglob("*")):
            assert scratch.encode() not in path.read_bytes(), f"{path} names a local path"


if __name__ == "__main__":
    main(*sys.argv[1:])
