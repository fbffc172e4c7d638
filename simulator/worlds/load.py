"""Many of a world's devices feeding a running aggregator, and a report of how that goes."""

import math
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

from wellhead.cloud.model.errors import RefusedError
from wellhead.edge.agent.core import Agent
from wellhead.simulator.worlds.live_stage import LiveStage
from wellhead.simulator.worlds.script import Record
from wellhead.simulator.worlds.world import World

TAG = "simulated"
_HEARTBEATS_A_SECOND = 200  # of the whole fleet
_JOINING_AT_ONCE = 100
_JOIN_STEP_S = 0.5
_ENROLMENTS_A_STEP = 1000


def usual_heartbeat_s(devices: int) -> float:
    """Under a minute, as a device refuses an order that answers an older message of its own."""
    return min(max(5, devices / _HEARTBEATS_A_SECOND), 50)


class Load:
    """It never takes over a real device's name, or replaces a policy."""

    def __init__(self, world: World[Any], stage: LiveStage) -> None:
        self._world = world
        self._stage = stage
        self._policy = ""
        self._has_advised = False
        self._off: deque[str] = deque()
        self._joining: list[Agent] = []
        cast = world.cast(stage.curtain)
        self._members = [
            each._replace(tags=each.tags | {TAG: True})
            for each in cast
            if stage.has_owner(each.name)
        ]
        if not self._members:
            raise RefusedError("none of these devices is in a shard that a named aggregator owns")

    def start(self, per_connection: int) -> None:
        stage, members = self._stage, self._members
        self._check_names()
        self._push()
        keys: list[bytes] = []
        for some in _groups(members, _ENROLMENTS_A_STEP):
            if stage.stop.is_set():
                return
            keys += stage.enroll(some, replace=True)
            stage.show(f"Enrolled {len(keys):,} of {len(members):,} devices.")
        stage.raise_curtain()
        for some, theirs in zip(
            _groups(members, per_connection), _groups(keys, per_connection), strict=True
        ):
            stage.connect(some, theirs)
        self._off.extend(member.name for member in members)
        stage.show(
            f"MQTT connections: {len(stage.connections):,}. "
            "The devices come online as fast as the aggregator answers them."
        )

    def reports(self, seconds: float | None, every_s: float) -> Iterator[Record]:
        """One each `every_s`, and a last one when the time is up or the stage is stopped."""
        stage = self._stage
        before, before_s = Counter[str](), 0.0
        for beat in count(1):
            if not stage.crowd.devices:
                return
            due_s = min(max(beat * every_s, stage.elapsed_s), seconds or math.inf)
            self._switch_on_until(due_s)
            goes_on = stage.wait_until(due_s) and due_s != seconds
            sent, at_s = stage.counters.copy(), stage.elapsed_s
            span_s = max(at_s - before_s, 0.001)
            report = {
                "seconds": round(at_s, 1),
                "devices": len(self._members),
                "messages_a_second": round((sent["messages"] - before["messages"]) / span_s),
                "bytes_a_second": round((sent["bytes"] - before["bytes"]) / span_s),
                "not_sent": sum(n for what, n in sent.items() if what.startswith("not sent")),
                **self._of_devices(),
                **self._of_aggregator(),
            }
            yield report
            if report["unacknowledged"] > max(len(self._members) / 2, _JOINING_AT_ONCE * 4):
                self._advise()
            before, before_s = sent, at_s
            if not goes_on:
                return

    def _switch_on_until(self, due_s: float) -> None:
        """A device that gets no answer asks every second, so all at once would only be slower."""
        stage = self._stage
        while self._off and stage.elapsed_s < due_s and not stage.stop.is_set():
            self._joining = [
                agent for agent in self._joining if not agent.clock.is_set or agent.outbox.frames
            ]
            while self._off and len(self._joining) < _JOINING_AT_ONCE:
                name = self._off.popleft()
                stage.switch_on(name)
                self._joining.append(stage.crowd.devices[name].agent)
            stage.wait(_JOIN_STEP_S)

    def _advise(self) -> None:
        if not self._has_advised:
            self._has_advised = True
            self._stage.show(
                "The aggregator is not keeping up. If it uses its embedded broker, which suits a "
                "few hundred devices, start it with `wellhead serve --broker mqtt://HOST:PORT`."
            )

    def _of_devices(self) -> Record:
        crowd = self._stage.crowd
        agents = [device.agent for device in crowd.devices.values()]
        now_ms = self._stage.now_ms
        return {
            "unacknowledged": sum(len(agent.outbox.frames) for agent in agents),
            "simulator_behind_ms": max(0, now_ms - (crowd.due_ms() or now_ms)),
        }

    def _of_aggregator(self) -> Record:
        ours = self._stage.crowd.devices
        try:
            placements, gaps = self._stage.placements(self._policy), self._stage.gaps()
        except RefusedError as error:  # devices go on through an outage, and so do these
            return {"states": {}, "gaps": None, "error": str(error)}
        states = Counter(each["state"] for each in placements if each["device"] in ours)
        since_ms = self._stage.time_us(0) // 1000
        lost = sum(gap["device"] in ours and gap["to"] >= since_ms for gap in gaps)
        return {"states": dict(states.most_common()), "gaps": lost, "error": None}

    def _check_names(self) -> None:
        ours = {member.name for member in self._members}
        for device in self._stage.devices():
            if device["device"] in ours and not device["tags"].get(TAG):
                raise RefusedError(
                    f"`{device['device']}` is already enrolled, and not by the simulator; "
                    "unenroll it, or simulate on an aggregator with a data folder of its own"
                )

    def _push(self) -> None:
        policy = self._world.policies(self._stage)[0]
        self._policy = policy.name
        if self._stage.has_policy(policy.name):
            self._stage.show(
                f"The policy `{policy.name}` is there already, and is left as it is. "
                f"For the world's own, first run `wellhead remove {policy.name}`."
            )
            return
        self._stage.push(policy.name, policy.text, policy.files)
        self._stage.show(f"Pushed the policy `{policy.name}`.")


def _groups(items: Sequence[Any], size: int) -> Iterator[Sequence[Any]]:
    return (items[first : first + size] for first in range(0, len(items), size))
