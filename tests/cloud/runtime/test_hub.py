"""The aggregator's part of a policy, fed by real device engines on a fake clock."""

import random

import pytest

from wellhead.cloud.language import compile_policy
from wellhead.cloud.runtime import PolicyRuntime
from wellhead.cloud.runtime.moving import take_out
from wellhead.cloud.runtime.snapshots import restore_policy, save_policy
from wellhead.edge.engine.core import Engine
from wellhead.edge.engine.indexes import Indexed
from wellhead.edge.engine.places import distance
from wellhead.protocol import cbor
from wellhead.simulator import Replay

T0 = 1_735_689_600_000_000


def at(seconds):
    return T0 + round(seconds * 1e6)


class Plant:
    def __init__(self, text, devices="ab"):
        self.rows, self.engines, self.unsent = [], {}, {}
        self.policies = [compile_policy(text)]
        self.runtime = PolicyRuntime(self.policies[0], self.store)
        self.runtime.tick(at(0))
        for device in devices:
            self.runtime.set_device(device, {"line": device})
            self.runtime.set_presence(device, True, True, at(0))
            self.install(device)

    def store(self, output, t, record):
        self.rows.append(((t - T0) / 1e6, record))

    def install(self, device):
        policy, results = self.policies[-1], []
        if policy.device_plan:

            def connect(channel, _):
                return lambda t, r: results.append((channel, t, engine.lane.now, engine.step, r))

            engine = Engine(policy.device_plan, connect, self.runtime.values(device))
            if device in self.engines:
                engine.inherit(self.engines[device])
            self.engines[device], self.unsent[device] = engine, results

    def sense(self, device, seconds, **fields):
        self.engines[device].push("s", [at(seconds)], [{"device": device, **fields}])

    def send(self, device, seconds):
        engine, results = self.engines[device], self.unsent[device]
        engine.advance(at(seconds))
        self.runtime.frame(device, engine.plan["digest"], results[:], at(seconds))
        results.clear()

    def update(self, text):
        self.policies.append(compile_policy(text))
        self.runtime.update(self.policies[-1])

    def restart(self):
        old = self.runtime
        saved = cbor.loads(cbor.dumps(save_policy(old)))
        tags = {name: known["tags"] for name, known in old.context.devices.items()}
        tables = {rows.digest: rows for rows in old.packed_tables().values()}
        known = tags, old.settings(), tables
        self.runtime = restore_policy(saved, self.policies, self.store, 5000, *known)


FLEET_SUM = "out = s |> by all |> window 1s {n: sum(v)} |> store"


def test_a_fleet_window_waits_for_a_slow_device_and_survives_a_restart():
    plant = Plant(FLEET_SUM)
    plant.sense("a", 0.2, v=1)
    plant.sense("b", 0.4, v=10)
    plant.send("a", 2)
    plant.runtime.tick(at(3))
    assert (plant.rows, plant.runtime.waiting()) == ([], {"b": at(1)})
    plant.restart()
    plant.send("b", 3)
    assert plant.rows == [(1, {"n": 11})]


def test_it_waits_five_seconds_at_most_and_counts_what_is_later():
    plant = Plant(FLEET_SUM)
    plant.sense("a", 0.2, v=1)
    plant.sense("b", 0.4, v=10)
    plant.send("a", 6)
    plant.runtime.tick(at(6))
    plant.send("b", 6)
    assert (plant.rows, plant.runtime.counters) == ([(1, {"n": 1})], {"late": 1})


def test_an_old_event_does_not_close_a_fleet_window_before_its_instants_other_events():
    plant = Plant(
        "w = s |> window 1s {v: sum(v)}\nout = w |> by all |> window 1s {n: median(v)} |> store"
    )
    for device, v in zip("ab", (1, 3), strict=True):
        plant.sense(device, 0.2, v=v)
        plant.sense(device, 1.2, v=v)
        plant.engines[device].advance(at(2))
    channel, _, clock, step, record = plant.unsent["a"][-1]
    plant.unsent["a"].append((channel, at(1.5), clock, step, record | {"v": 2}))
    channel, _, clock, step, record = plant.unsent["b"][-1]
    plant.unsent["b"].append((channel, at(1.5), clock, step, record | {"v": 4}))
    for device in "ab":
        plant.send(device, 2)
    plant.runtime.tick(at(2))
    assert plant.rows == [(1, {"n": 2}), (2, {"n": 2.5})]


def test_events_of_a_clock_that_was_set_back_join_fleet_windows_that_are_still_open():
    plant = Plant(FLEET_SUM)
    plant.send("a", 3)
    plant.engines["a"].step_clock(-2_900_000)
    plant.sense("a", 0.2, v=1)
    plant.sense("b", 0.4, v=10)
    for device in "ab":
        plant.send(device, 1)
    plant.runtime.tick(at(1))
    assert plant.rows == [(1, {"n": 11})]


def test_one_wrong_clock_harms_no_other_device():
    plant = Plant(FLEET_SUM)
    plant.sense("b", 86_400, v=10)
    plant.send("b", 86_402)
    plant.sense("a", 0.5, v=1)
    plant.send("a", 2)
    plant.runtime.tick(at(2))
    assert plant.rows == [(1, {"n": 1})]
    assert [name.partition(":")[0] for name in plant.runtime.counters] == ["ahead_of_clock"]


ON_DEVICE_TIME = 'out = s |> filter hour(ts, "UTC") < 9 |> alarm when v > 5 for 10s |> store'


def test_a_backlog_gives_what_it_would_have_given_live():
    plant = Plant(ON_DEVICE_TIME)
    for seconds, v in (0, 9), (8, 1), (9, 9):
        plant.sense("a", seconds, v=v)
    plant.runtime.tick(at(3600))
    plant.send("a", 3600)
    assert [(t, row["active"]) for t, row in plant.rows] == [(8, False), (19, True)]


def test_an_update_keeps_a_wait_and_old_frames_still_drain():
    plant = Plant(ON_DEVICE_TIME)
    plant.sense("a", 0, v=9)
    plant.update("other = s |> filter v < 0 |> store\n" + ON_DEVICE_TIME)
    plant.send("a", 4)
    plant.install("a")
    plant.send("a", 11)
    assert [(t, row["active"]) for t, row in plant.rows] == [(10, True)]
    assert plant.policies[1].resets(plant.policies[0]) == []
    edited = compile_policy(ON_DEVICE_TIME.replace("10s", "20s"))
    assert edited.resets(plant.policies[0]) == ["out: alarm when v > 5 for 10s"]


def test_silence_is_judged_here_but_not_while_cut_off():
    plant = Plant("out = s |> silent 10s |> store", "a")
    plant.sense("a", 1, v=1)
    plant.send("a", 1)
    plant.runtime.tick(at(2), paused=True)
    for seconds in range(2, 60):
        plant.sense("a", seconds, v=1)
    assert len(plant.unsent["a"]) < 15
    plant.runtime.tick(at(60), paused=False)
    plant.send("a", 66)
    plant.runtime.tick(at(66))
    assert [row["active"] for _, row in plant.rows] == [False]
    plant.runtime.tick(at(80))
    assert plant.rows[1:] == [(69, {"device": "a", "active": True})]


LENDING = """stream operator = posted
hot = s |> alarm when v > 5
while hot.active and fresh(operator, 3s) { detail = s |> publish "live/{device}" }"""


def test_a_lease_needs_a_live_device_that_has_caught_up():
    plant = Plant(LENDING)
    plant.sense("a", 0, v=9)
    plant.runtime.set_presence("a", True, False, at(0))
    plant.send("a", 0)
    plant.runtime.post("operator", at(0), {"device": "a"})
    assert plant.runtime.leases() == {}
    switches = plant.runtime.switches
    plant.runtime.set_presence("a", True, True, at(1))
    assert [device for device, _ in plant.runtime.leases()] == ["a"]
    assert plant.runtime.switches != switches
    plant.runtime.set_presence("a", False, False, at(2))
    assert plant.runtime.leases() == {}


def test_devices_follow_a_table_and_get_only_their_own_row():
    text = 'table t = file("t.csv") key id\ndevices device in t\n'
    text += "out = s |> filter v > t[device].x |> store"
    runtime = Plant(text).runtime
    runtime.set_table("t", [{"id": "a", "x": 1}, {"id": "c", "x": 3}])
    assert (runtime.selects("a"), runtime.selects("b")) == (True, False)
    assert runtime.values("a")["tables"] == {"t": {"a": {"id": "a", "x": 1}}}
    with pytest.raises(ValueError, match="no column `x`; did you mean `xx`"):
        runtime.set_table("t", [{"id": "b", "xx": 1}])
    assert runtime.selects("a")


def test_a_param_changes_for_one_device_within_its_bounds():
    text = "param limit = 5 in 0..9\nstream p = posted\nout = p |> filter v > limit |> store"
    plant = Plant(text)
    plant.runtime.set_param("limit", 1, "a")
    with pytest.raises(ValueError, match=r"0\.\.9"):
        plant.runtime.set_param("limit", 10)
    plant.restart()
    for device in "ab":
        plant.runtime.post("p", at(0), {"device": device, "v": 3})
    assert plant.rows == [(0, {"device": "a", "v": 3})]


def test_units_are_converted_for_each_device_or_refused():
    plant = Plant('stream s {v: float "°C"}\nout = s |> store')
    assert plant.runtime.announce("a", {"s": {"fields": ["v"], "units": {"v": "°F"}}}) is None
    refusal = plant.runtime.announce("b", {"s": {"fields": ["v"], "units": {"v": "bar"}}})
    assert refusal == "s.v: `bar` cannot be converted to `°C`"
    plant.install("a")
    plant.sense("a", 0, v=212)
    plant.send("a", 0)
    assert plant.rows[0][1]["v"] == pytest.approx(100)


def test_no_device_speaks_for_another():
    plant = Plant("out = s |> store")
    plant.runtime.frame(
        "a", plant.policies[0].digest, [(0, at(0), at(0), 1, {"device": "b"})], at(0)
    )
    assert plant.rows == [(0, {"device": "a"})]


WEATHER = """stream p = posted
table w = http("http://127.0.0.1/{city}") key city every 10min
out = p |> map {t: w[city].t, old: age(w[city])} |> store"""


def test_only_events_that_need_a_row_wait_for_it_and_not_for_ever():
    plant = Plant(WEATHER)
    for city in "xyx":
        plant.runtime.post("p", at(0), {"device": "a", "city": city})
    plant.restart()
    assert plant.runtime.wanted() == [("w", {"city": "x"}), ("w", {"city": "y"})]
    plant.runtime.set_row("w", {"city": "y"}, {"t": 7}, at(2))
    assert [row["t"] for _, row in plant.rows] == [7]
    plant.runtime.tick(at(71))
    assert [row["t"] for _, row in plant.rows] == [7, None, None]
    assert plant.runtime.counters == {"stopped_waiting_for_row:out": 2}


def test_a_failed_refresh_leaves_the_last_good_row_with_its_age():
    plant = Plant(WEATHER)
    plant.runtime.post("p", at(0), {"device": "a", "city": "x"})
    plant.runtime.set_row("w", {"city": "x"}, {"t": 7}, at(1))
    plant.runtime.tick(at(3601))
    plant.runtime.post("p", at(3601), {"device": "a", "city": "x"})
    plant.runtime.set_row("w", {"city": "x"}, None, at(3602))
    assert plant.rows[1] == (3601, {"device": "a", "t": 7, "old": 3_601_000})


def test_a_window_stays_open_for_events_that_waited():
    plant = Plant(WEATHER.replace("|> store", "|> window 1s {n: count(t)} |> store"))
    plant.runtime.post("p", at(0), {"device": "a", "city": "x"})
    plant.runtime.set_row("w", {"city": "x"}, {"t": 7}, at(60))
    plant.runtime.tick(at(80))
    assert plant.rows == [(1, {"device": "a", "n": 1})]


def test_old_state_reaches_lookups_but_no_rule():
    text = 'stream m = mqtt("x/+") {v: int}\nstream p = posted\na = m |> store\n'
    text += "b = p |> map {v: m.v} |> store"
    plant = Plant(text)
    plant.runtime.post("m", at(0), {"device": "a", "v": "4"}, as_state=True)
    plant.runtime.post("p", at(1), {"device": "a"})
    assert plant.rows == [(1, {"device": "a", "v": 4})]


def test_a_trace_shows_where_events_stop():
    plant = Plant("stream p = posted\nout = p |> filter v > 5 |> store")
    for v in 1, 2:
        plant.runtime.post("p", at(v), {"device": "a", "v": v})
    probes = plant.runtime.trace("out", "a")["probes"]
    assert [(p["op"], p["count"]) for p in probes] == [("filter", 2), ("output", 0), ("end", 0)]
    assert probes[0]["record"]["v"] == 2


@pytest.mark.parametrize(("lat", "lon"), [(41.15, -8.61), (89.999, 0), (-89.999, 77), (0, 180)])
def test_near_and_nearest_agree_with_a_scan_anywhere_on_the_globe(lat, lon):
    pick = random.Random(1)
    spread = 0.01 if abs(lat) < 80 else 180

    def place():
        y = max(-90, min(90, lat + pick.uniform(-0.004, 0.004)))
        return y, (lon + pick.uniform(-spread, spread) + 180) % 360 - 180

    replay = Replay(
        "close = s |> near 100m within 1h |> store\nnow = s\n"
        "query q(y, x) = now |> filter free |> nearest 3 to y, x"
    )
    latest, met = {}, 0
    for ts in range(600):
        device, (y, x) = f"d{pick.randrange(200)}", place()
        latest[device] = y, x, ts % 3 > 0
        rows = replay.push(
            "s", [{"ts": ts, "device": device, "lat": y, "lon": x, "free": ts % 3 > 0}]
        )
        apart = {d: distance(y, x, *p[:2]) for d, p in latest.items()}
        assert {r["other"] for r in rows} == {d for d in apart if apart[d] < 100} - {device}
        met += len(rows)
        scan = sorted(apart[d] for d in apart if latest[d][2])[:3]
        assert [r["distance"] for r in replay.query("q", y=y, x=x)] == pytest.approx(scan, abs=1e-6)
    assert met > 600


def test_a_device_that_is_handed_over_leaves_no_index_behind(monkeypatch):
    monkeypatch.setattr(Indexed, "least", 1)
    rule = "out = s |> by all |> take 9 |> by device |> window all {m: median(v)} |> store"
    plant = Plant(rule)
    for device in "ab":
        plant.sense(device, 0.2, v=1)
        plant.send(device, 1)
    plant.runtime.tick(at(1))
    engine = plant.runtime.newest
    (stage,) = [stage for stage in engine.program.stages.values() if isinstance(stage, Indexed)]
    assert set(stage._tables[engine.fleet].by_key) == {"a", "b"}
    take_out(plant.runtime, "a".__eq__)
    assert set(stage._tables[engine.fleet].by_key) == {"b"}
