"""A query's parts, from hubs that share a fleet, against one hub that holds every device."""

import json
import random

import pytest

from tests.conftest import ROOT
from wellhead.cloud.language import compile_policy
from wellhead.cloud.model import ordering
from wellhead.cloud.model.errors import ConflictError, RefusedError
from wellhead.cloud.runtime import PolicyRuntime
from wellhead.edge.engine.core import Engine
from wellhead.edge.formats import read_table

T0 = 1_735_689_600_000_000
STAGES = [
    "filter free",
    "filter v > n",
    "filter presence[device].online",
    "set {v: v * -1}",
    "set {lat: lat + v / 100}",
    "map {lat, lon, v, free, name}",
    "sort v",
    "sort v desc",
    "sort name",
    "sort name desc",
    "sort free",
    "take n",
    "take 7",
    "nearest n to 41.15, -8.61",
    "nearest 9 to 41.1, -8.6",
]


class Fleet:
    """Each device's results go to `whole` and to one of `hubs`."""

    def __init__(self, text, fixes, rng, tables=()):
        policy = compile_policy(text)
        self.whole, *self.runtimes = [PolicyRuntime(policy, lambda *_: None) for _ in range(4)]
        for runtime in self.whole, *self.runtimes:
            runtime.tick(T0)
            for table in tables:
                runtime.set_table(*table)
        for device, fields in fixes.items():
            runtimes, results = (self.whole, rng.choice(self.runtimes)), []
            for runtime in runtimes:
                runtime.set_device(device, {"kind": "taxi"})
                runtime.set_presence(device, True, True, T0)

            def connect(channel, _, results=results):
                return lambda t, record: results.append((channel, t, t, 1, record))

            engine = Engine(policy.device_plan, connect, self.whole.values(device))
            engine.push("gps", [T0 + rng.randrange(1000)], [{"device": device, **fields}])
            is_online = rng.random() < 0.8
            for runtime in runtimes:
                runtime.frame(device, policy.digest, results[:], T0 + 1000)
                runtime.set_presence(device, is_online, True, T0 + 1000)

    def parts(self, name, args):
        found = [
            runtime.queries.part(name, args, ["device"], lambda _: True)
            for runtime in self.runtimes
        ]
        head = {"format": ordering.FORMAT, "version": "v", "whole": False}
        parts = [head | {"steps": s, "candidates": list(c)} for s, c in found]
        return json.loads(json.dumps(parts))

    def check(self, name, args):
        expected = [{"_rule": name, **row} for row in self.whole.query(name, args)]
        assert ordering.join_parts(self.parts(name, args)) == expected, (name, args)
        return len(expected)


def test_the_taxis_queries():
    rng = random.Random(1)
    names = [f"taxi-{number}" for number in rng.sample(range(300), 300)]
    fixes = {
        name: {
            "lat": rng.uniform(41.12, 41.19),
            "lon": rng.uniform(-8.67, -8.57),
            "free": i % 3 > 0,
        }
        for i, name in enumerate(names)
    }
    data = (ROOT / "examples" / "fleet.traffic.csv").read_bytes()
    traffic = read_table(data, "t.csv", ["north", "east", "kmh"], keys=["north", "east"])
    text = (ROOT / "examples" / "fleet.policy").read_text()
    fleet = Fleet(text, fixes, rng, [("traffic", traffic)])
    for _ in range(20):
        rider = {"y": rng.uniform(41.12, 41.19), "x": rng.uniform(-8.67, -8.57)}
        for query in "nearest", "quickest":
            assert fleet.check(query, rider) == 1
            assert [len(part["candidates"]) for part in fleet.parts(query, rider)] == [1, 1, 1]


@pytest.mark.parametrize("seed", range(4))
def test_generated_queries(seed):
    """Values tie often. The devices first report in the order of their names, as ties are kept."""
    rng = random.Random(seed)
    fixes = {
        f"d{number:02}": {
            "lat": rng.choice([None, 41.1, 41.15, 41.16, rng.uniform(41, 42)]),
            "lon": rng.choice([-8.61, -8.6]),
            "v": rng.choice([None, 1, 2, 2.0, 3.5, 7, -4]),
            "name": rng.choice([None, "a", "b", 5, 10, True]),
            "free": rng.random() < 0.7,
        }
        for number in range(40)
    }
    queries = [" |> ".join(rng.choices(STAGES, k=rng.randint(1, 6))) for _ in range(60)]
    text = "cabs = gps |> store\n" + "".join(
        f"query q{index}(n) = cabs |> {stages}\n" for index, stages in enumerate(queries)
    )
    fleet = Fleet(text, fixes, rng)
    counts = [fleet.check(f"q{index}", {"n": n}) for index in range(60) for n in (0, 1, 3, 50)]
    assert sum(map(bool, counts)) > len(counts) / 2


def test_parts_that_do_not_belong_together_are_refused():
    fixes = {name: {"v": 1} for name in "abcdef"}
    fleet = Fleet("cabs = gps\nquery q(n) = cabs |> take n", fixes, random.Random(0))
    one, *others = fleet.parts("q", {"n": 9})
    assert len(ordering.join_parts([one, one, *others])) == 6
    for odd in one | {"version": "w"}, fleet.parts("q", {"n": 2})[0]:
        with pytest.raises(ConflictError, match="cannot be joined"):
            ordering.join_parts([odd, *others])
    with pytest.raises(RefusedError, match="upgrade"):
        ordering.join_parts([one | {"format": 2}])
