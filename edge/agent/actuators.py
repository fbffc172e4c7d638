"""`actuate`: the device's own limits and safe states, which no policy can change.

An output is away from its safe value only while all that its rule rests on is good and recent.
Only a device with outputs imports this.
"""

from wellhead.edge.agent.health import ONLY_NULL
from wellhead.protocol.plan import PlanError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from wellhead.edge.agent.core import Agent
    from wellhead.edge.agent.output import Output
    from wellhead.edge.agent.policy import Policy

_RETRY_MS = 1000
_NEWS_MS = 500  # an output that changes with every sample must not flood the link


class Actuator:
    """One output. `limits` has `safe`, `min`, `max` and `min_interval_ms`; the last three or None.

    Going safe never waits for the interval. Every other change does, and the newest one wins.
    """

    def __init__(self, driver: "Output", limits: "dict[str, Any]", agent: "Agent") -> None:
        self._driver, self._limits, self._agent = driver, limits, agent
        self.value: Any = None  # None while it is not known
        self.fault: str | None = None
        self._ready_ms = 0
        self.writer: _Writer | None = None
        self.go_safe()

    def go_safe(self) -> None:
        self._wanted = self._limits["safe"]
        if self._wanted != self.value and not self.fault:
            self._write()

    def ask(self, value: "Any") -> None:
        value = None if value is None else self._allowed(value)
        if value is None:
            self.go_safe()
        else:
            self._wanted = value
            self.catch_up()

    def _allowed(self, value: "Any") -> "Any":
        limits = self._limits
        if hasattr(value, "e7"):  # a board's `Degrees`
            value += 0.0
        kind = type(limits["safe"])
        if kind is bool and value in (0, 1):
            return bool(value)
        if kind is str and type(value) is str:
            return value
        if kind in (int, float) and type(value) in (int, float, bool) and not value - value:
            low, high = limits["min"], limits["max"]
            kept = value + 0 if low is None else max(value + 0, low)
            kept = kept if high is None else min(kept, high)
            self._agent.count("outputs_clamped", int(kept != value))
            return kept
        self._agent.count("outputs_invalid")
        return None

    def due_ms(self) -> "int | None":
        return self._ready_ms if self.fault or self._wanted != self.value else None

    def catch_up(self) -> None:
        due_ms = self.due_ms()
        if due_ms is not None and self._agent.clock.tick_ms >= due_ms:
            self._write()

    def _write(self) -> None:
        wait_ms = self._limits["min_interval_ms"] or 0
        try:
            self._driver.write(self._wanted)
            self.value, self.fault = self._wanted, None
        except Exception as error:
            self.value, self.fault, wait_ms = None, repr(error)[:200], _RETRY_MS
            self._agent.count("outputs_failed")
        self._ready_ms = self._agent.clock.tick_ms + wait_ms

    def status(self) -> "dict[str, Any]":
        status = {key: self._limits[key] for key in ("safe", "min", "max", "min_interval_ms")}
        fault = self.fault or self._driver.fault
        status["value"] = None if fault else self.value
        if fault:
            status["fault"] = fault
        if fault or self._wanted != self.value:
            status["pending"] = self._wanted
        if self.writer:
            status["policy"], status["rule"] = self.writer.policy, self.writer.rule
        return status


class _Writer:
    """The rule that drives an output, and what its last word rests on."""

    def __init__(self, plan: "Any", output: "Any") -> None:
        self.policy, self.rule, self.gate = plan["policy"], output["rule"], output.get("gate")
        self.inputs = output["inputs"]  # `protocol.lineage` describes them
        self.said: Any = None  # [value, the gate's activation]
        self.blind_us: int | None = None  # while `said` is not applied: when its inputs last failed

    def identity(self) -> "list[Any]":
        return [self.policy, self.rule, self.gate, self.inputs["ids"]]


def _newest(engine: "Any", stage: str, item: int) -> "Any":
    """The latest time in a stage's entries, or None if it has none."""
    times = [entry[item] or 0 for entry in engine.home.state[stage].values()]
    return max(times) if times else None


class Actuators:
    def __init__(self, outputs: "dict[str, Any]", agent: "Agent") -> None:
        """`outputs` is {name: (driver, limits)}."""
        self._agent = agent
        self._all = {name: Actuator(pair[0], pair[1], agent) for name, pair in outputs.items()}
        self._told: Any = None
        self._told_ms = 0

    def check(self, plan: "Any") -> None:
        """Raise PlanError unless the plan may drive the outputs that it names."""
        names = [output["name"] for output in plan["outputs"] if output["kind"] == "actuate"]
        for name in names:
            if name not in self._all:
                listed = ", ".join(sorted(self._all))
                raise PlanError(f"this device has no output `{name}`; its file lists {listed}")
            if names.count(name) > 1:
                raise PlanError(f"two rules drive `{name}`, and an output has one writer")
            writer = self._all[name].writer
            if writer and writer.policy != plan["policy"] and self._engine(writer):
                raise PlanError(f"`{name}` is already driven by {writer.policy}.{writer.rule}")

    def _engine(self, writer: _Writer) -> "Any":
        policy = self._agent.policies.get(writer.policy)
        return policy and policy.engine

    def _activation(self, writer: _Writer) -> "Any":
        gate = writer.gate and self._engine(writer).program.stages[writer.gate]
        return gate and gate.activation(self._agent.settings.device)

    def sink(self, name: str) -> "Callable[[int, Any], None]":
        actuator = self._all[name]

        def take(t: int, record: "Any") -> None:
            writer = actuator.writer
            if writer:
                writer.said, writer.blind_us = [record.get("value"), self._activation(writer)], None
                if t <= self._agent.sampler.started_us or self._is_blind(writer):
                    self._blind(actuator, writer)
                else:
                    actuator.ask(writer.said[0])

        return take

    def adopt(self, policy: "Policy") -> None:
        """The policy has a new plan. An output stays as it is if its rule keeps its state."""
        plan = policy.engine.plan
        writers = {}
        for output in plan["outputs"]:
            if output["kind"] == "actuate":
                writers[output["name"]] = _Writer(plan, output)
        for name, actuator in self._all.items():
            old, new = actuator.writer, writers.get(name)
            if old and new and old.identity() == new.identity() and not policy.failed:
                new.said, new.blind_us = old.said, old.blind_us
            elif new or (old and old.policy == policy.name):
                actuator.go_safe()
            else:
                continue
            actuator.writer = new

    def poll(self) -> bool:
        """Make safe what has lost its reason, and apply what was held back. True on news."""
        for actuator in self._all.values():
            writer = actuator.writer
            if writer and not self._engine(writer):
                actuator.writer = None
                actuator.go_safe()
            elif writer:
                self._review(actuator, writer)
            actuator.catch_up()
        tick_ms = self._agent.clock.tick_ms
        if tick_ms < self._told_ms + _NEWS_MS:
            return False
        told, self._told, self._told_ms = self._told, self.status(), tick_ms
        return bool(told != self._told)

    def _is_blind(self, writer: _Writer) -> bool:
        sampler, engine, inputs = self._agent.sampler, self._engine(writer), writer.inputs
        awaited = 0
        for stream, fields in inputs["streams"].items():
            health, has_rate = sampler.health[stream], sampler.drivers[stream].rate
            takes_null = inputs["silent"].get(stream)
            if health.spoils(fields):
                # A rule about silence is the user's own answer to a dead sensor.
                if takes_null is None or (health.fault is ONLY_NULL and not takes_null):
                    return True
            elif not health.proven and (has_rate or takes_null is None):
                # One that speaks when it likes may never have to, while another drives the rule.
                awaited += len(inputs["streams"]) if has_rate else 1
        for stage in inputs["lookups"]:
            newest_us = _newest(engine, stage, 1)
            if newest_us is not None and newest_us <= sampler.started_us:
                return True
        paused = engine.paused and [rule for rule in inputs["rules"] if rule in engine.paused]
        return bool(paused or (awaited and awaited >= len(inputs["streams"])))

    def _blind(self, actuator: Actuator, writer: _Writer) -> None:
        if not writer.inputs["terse"]:  # it will speak again
            writer.said = None
        writer.blind_us = self._agent.sampler.progress_us
        actuator.go_safe()

    def _review(self, actuator: Actuator, writer: _Writer) -> None:
        if not writer.said:
            return
        if self._activation(writer) != writer.said[1]:
            writer.said = None
            actuator.go_safe()
        elif self._is_blind(writer):
            self._blind(actuator, writer)
        elif writer.blind_us is not None:
            # Its word stands again once its alarms have judged a new event, and not changed.
            for stage in writer.inputs["alarms"]:
                newest_us = _newest(self._engine(writer), stage, 5)
                if newest_us is not None and newest_us <= writer.blind_us:
                    return
            writer.blind_us = None
            actuator.ask(writer.said[0])

    def shift(self, delta_us: int) -> None:
        for actuator in self._all.values():
            if actuator.writer and actuator.writer.blind_us is not None:
                actuator.writer.blind_us += delta_us

    def due_ms(self) -> "list[int | None]":
        """Also when a sensor will have failed, since nothing else may wake the agent then."""
        ticks, clock = [], self._agent.clock
        for actuator in self._all.values():
            ticks.append(actuator.due_ms())
            writer = actuator.writer
            for stream in writer.inputs["streams"] if writer and writer.said else ():
                due_us = self._agent.sampler.health[stream].due_us()
                if due_us is not None:
                    ticks.append(clock.tick_ms - (clock.now_us - due_us) // 1000)
        return ticks

    def stop(self) -> None:
        for actuator in self._all.values():
            actuator.fault = None  # one more try, however soon
            actuator.go_safe()

    def status(self) -> "dict[str, Any]":
        return {name: actuator.status() for name, actuator in self._all.items()}

    def snapshot(self) -> "dict[str, Any]":
        """For a Pi, whose alarms keep their state over a restart and so do not speak again."""
        writers = [(name, actuator.writer) for name, actuator in self._all.items()]
        return {
            name: [w.identity(), w.said]
            for name, w in writers
            if w and w.inputs["terse"] and w.said
        }

    def restore(self, saved: "dict[str, Any]") -> None:
        for name, actuator in self._all.items():
            writer = actuator.writer
            if writer and name in saved and saved[name][0] == writer.identity():
                writer.said, writer.blind_us = saved[name][1], self._agent.sampler.started_us
