"""`actuate`: the device's own limits and safe states, which no policy can change.

An output is away from its safe value only while `grounds` lets its rule's word stand.
Only a device with outputs imports this.
"""

from wellhead.edge.agent.grounds import Grounds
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
        self.writer: Grounds | None = None
        self.obeyed: Any = None
        self.go_safe()

    def go_safe(self) -> None:
        self._wanted = self._limits["safe"]
        if self._wanted != self.value and not self.fault:
            self._write()

    def obey(self, said: "Any") -> None:
        """`said` is [a rule's word], or None if none stands."""
        self.obeyed = said
        self.ask(said and said[0])

    def take(self, t: int, record: "Any") -> None:
        """A result of the rule. One that was worked out again has no `event`."""
        writer, value = self.writer, record.get("value")
        if not writer:
            return
        again = writer.inputs.get("again")
        if again and "event" in record:
            writer.event = record["event"]
        elif again:
            # An event that has passed, such as the press of a button, can only be taken back.
            is_taken = again[1] or value is None or value == self._limits["safe"]
            if not is_taken or writer.said == [value]:
                return
        self.obey(writer.said if writer.hear(t, value) else None)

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

    def deadline_ms(self) -> "int | None":
        """The tick at which its rule's word ends, unless a lease is renewed or a sensor heard."""
        writer, clock = self.writer, self._agent.clock
        if not writer:
            return None
        ticks = [writer.ends_ms] if writer.ends_ms else []
        for gate, lease in writer.policy.leases.items():
            if gate in writer.inputs["gates"]:
                ticks.append(lease[1])
        for stream in writer.inputs["streams"]:
            due_us = self._agent.sampler.health[stream].due_us()
            if due_us is not None and stream not in writer.inputs["silent"]:
                ticks.append(clock.tick_ms - (clock.now_us - due_us) // 1000)
        return min(ticks) if ticks else None

    def went_safe(self, tick_ms: int) -> None:
        """A board's guard has held it safe until then, and now lets go."""
        if self.value is not None and self.value != self._limits["safe"]:
            self.value = self._limits["safe"]
            self._ready_ms = tick_ms + (self._limits["min_interval_ms"] or 0)
            self._agent.count("outputs_held")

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
            status["policy"], status["rule"] = self.writer.policy.name, self.writer.rule
        return status


class Actuators:
    def __init__(self, outputs: "dict[str, Any]", agent: "Agent") -> None:
        """`outputs` is {name: (driver, limits)}."""
        self._agent = agent
        self._all = {name: Actuator(pair[0], pair[1], agent) for name, pair in outputs.items()}
        self.saved: dict[str, Any] = {}  # what `snapshot` gave before the start
        self._restored: list[str] = []  # the policies that began with a saved state
        self._guarded: list[str] = []  # the stages that fed an output before the latest edit
        self._told: Any = None
        self._told_ms = 0

    def named(self, name: str) -> Actuator:
        return self._all[name]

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
            if writer and writer.policy.name != plan["policy"] and writer.policy.engine:
                raise PlanError(f"`{name}` is already driven by {writer.policy.name}.{writer.rule}")

    def sink(self, name: str) -> "Callable[[int, Any], None]":
        return self._all[name].take

    def adopt(self, policy: "Policy") -> None:
        """The policy has a new engine, which has yet to take over any state."""
        policy.engine.on_switch = self.review
        self._guarded = []
        outputs = [o for o in policy.engine.plan["outputs"] if o["kind"] == "actuate"]
        writers = {output["name"]: Grounds(self._agent, policy, output) for output in outputs}
        for name, actuator in self._all.items():
            old, new = actuator.writer, writers.get(name)
            is_ours = old and old.policy is policy
            if old and is_ours:
                self._guarded += old.inputs["after"][""]
            if old and new and is_ours and not policy.failed:
                new.follow(old)
            if new or is_ours:
                actuator.writer = new
                if not (new and new.said):
                    actuator.obey(None)

    def settle(self, policy: "Policy", is_new: bool, is_restored: bool) -> None:
        """The policy runs with a new plan or new values, and perhaps with a saved state."""
        if is_restored and policy.name not in self._restored:
            self._restored.append(policy.name)
        for name, actuator in self._all.items():
            writer = actuator.writer
            if writer and writer.policy is policy and policy.engine:
                saved = self.saved.pop(name, None)
                if is_restored and saved and saved[0] == writer.identity():
                    writer.said = writer.said or saved[1]
                writer.revise(is_new and not is_restored)
                if is_restored:
                    writer.start()
                elif is_new:
                    writer.take_in(self._guarded, policy.name in self._restored)
        self.review()

    def review(self, *_: None) -> None:
        """Make safe what has lost its reason, and apply a word that stands again."""
        for actuator in self._all.values():
            writer = actuator.writer
            if writer:
                if not writer.policy.engine:
                    actuator.writer = None
                said = writer.said if actuator.writer and writer.review() else None
                if said is not actuator.obeyed:
                    actuator.obey(said)

    def poll(self, may_run_rules: bool = False) -> bool:
        """Review the outputs, and apply what was held back. True on news."""
        self.review()
        for actuator in self._all.values():
            writer = actuator.writer
            if (
                may_run_rules
                and actuator.obeyed
                and writer
                and writer.event
                and writer.policy.engine
            ):
                writer.ask_again()
            actuator.catch_up()
        tick_ms = self._agent.clock.tick_ms
        if tick_ms < self._told_ms + _NEWS_MS:
            return False
        told, self._told, self._told_ms = self._told, self.status(), tick_ms
        return bool(told != self._told)

    def shift(self, delta_us: int) -> None:
        for actuator in self._all.values():
            if actuator.writer:
                actuator.writer.since_us += delta_us

    def due_ms(self) -> "list[int | None]":
        """Also when a sensor will have failed, since nothing else may wake the agent then."""
        ticks, clock = [], self._agent.clock
        for actuator in self._all.values():
            ticks.append(actuator.due_ms())
            writer = actuator.writer
            if writer and writer.ends_ms:
                ticks.append(writer.ends_ms)
            if writer and writer.said:
                times = [writer.stale_us if actuator.obeyed and writer.event else None]
                for stream in writer.inputs["streams"]:
                    times.append(self._agent.sampler.health[stream].due_us())
                for due_us in times:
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
            if w and w.inputs["lasting"] and w.said
        }
