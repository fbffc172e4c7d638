"""Whether the word of a rule that drives an output rests on inputs that are good and recent.

When an input comes back, the stages between it and the output forget what they held, so nothing
old can reach the output. Only a device with outputs imports this.
"""

from wellhead.edge.agent.health import ONLY_NULL
from wellhead.edge.engine.values import NEVER, joined

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from wellhead.edge.agent.core import Agent
    from wellhead.edge.agent.policy import Policy

_ALL = ""  # in the place of a stream, or of a lookup
_NEXT_WORD_MS = 1000  # how long a rule that speaks often has to replace its word after a change


class Grounds:
    def __init__(self, agent: "Agent", policy: "Policy", output: "Any") -> None:
        self._agent, self.policy = agent, policy
        self.rule: str = output["rule"]
        self.inputs = output["inputs"]  # `protocol.lineage` describes them
        self.said: Any = None  # [the rule's last word]
        self.event: Any = None  # that it was made from, if it is to be worked out again
        self.stale_us = NEVER  # when a `fresh` in it runs out
        self.since_us = agent.sampler.started_us  # results up to here are of an older time
        self._is_missed = False  # a word was dropped, and the rule may not speak again unasked
        self.ends_ms = 0  # of a word from before a change
        self._down: list[str] = []  # failing streams, closed gates, and `_ALL` for a pause
        self._filled: list[str] = []  # the lookups that have had a row
        self._basis: dict[str, Any] = {}  # what each held word was made with

    def identity(self) -> "list[Any]":
        return [self.policy.name, self.rule, self.inputs["ids"]]

    def follow(self, old: "Grounds") -> None:
        """Goes on from the same output's grounds in the policy's last plan."""
        self._down = [cause for cause in old._down if cause in self.inputs["after"]]
        self._filled, self._basis, self.since_us = old._filled, old._basis, old.since_us
        if old.identity() == self.identity():
            self.said, self._is_missed, self.ends_ms = old.said, old._is_missed, old.ends_ms
            self.event = old.event if "again" in self.inputs else None

    def hear(self, t: int, value: "Any") -> bool:
        """Takes the rule's word, and says whether it counts."""
        self.said, self._is_missed, self.ends_ms = [value], False, 0
        if t > self.since_us and not self._is_blind():
            return True
        self._drop()
        return False

    def ask_again(self) -> None:
        """Works the word out from the last event and from what its lookups find now."""
        policy, engine = self.policy, self.policy.engine
        engine.operators.stale_at = NEVER
        policy.call("deliver", self.inputs["again"][0], engine.home.now, self.event)
        policy.call("drain")
        self.stale_us = engine.operators.stale_at

    def review(self) -> bool:
        """Whether the last word stands."""
        down = self._find_down()
        if down != self._down:
            for cause, reason in self._change(down):
                self._forget(cause, reason)
        if self._is_blind() or 0 < self.ends_ms <= self._agent.clock.tick_ms:
            self._drop()
            return False
        if self._is_missed:
            self._is_missed = False
            self._prompt(_ALL)
        return bool(self.said)

    def _drop(self) -> None:
        self.ends_ms = 0
        if self.said and not self.inputs["lasting"]:
            self.said, self._is_missed = None, True

    def _find_down(self) -> "list[str]":
        engine, inputs, healths = self.policy.engine, self.inputs, self._agent.sampler.health
        down = []
        for stream, fields in inputs["streams"].items():
            health = healths[stream]
            if health.fault and stream in inputs["after"] and health.spoils(fields):
                down.append(stream)
        for gate in inputs["gates"]:
            if not engine.program.stages[gate].activation(self._agent.settings.device):
                down.append(gate)
        for rule in engine.paused:
            if rule in inputs["rules"] and _ALL not in down:
                down.append(_ALL)
        return down

    def _change(self, down: "list[str]") -> "list[tuple[str, str]]":
        """Gives each cause whose past is to be forgotten, and the reason for the gap."""
        before, self._down, causes = self._down, down, []
        self._drop()
        for cause in before:
            if cause in down or not cause:
                continue
            is_stream = cause in self.inputs["streams"]
            if is_stream:  # the read that brings it back may begin with nulls
                self.since_us = max(self.since_us, self._agent.sampler.health[cause].heard_us - 1)
            causes.append((cause, "sensor" if is_stream else "restart"))
        # Nothing says when a pause ends, and the output goes on past a gate with a way round it.
        for cause in down:
            if cause not in before and not (cause and self.inputs["gates"].get(cause, True)):
                causes.append((cause, "restart" if cause else "slow"))
        return causes

    def _is_blind(self) -> bool:
        sampler, inputs, engine = self._agent.sampler, self.inputs, self.policy.engine
        state, blind, awaited = engine.home.state, False, 0
        for lookup in inputs["lookups"]:
            if not state[lookup]:
                blind = blind or lookup in self._filled
            elif lookup not in self._filled:
                self._filled.append(lookup)
        for cause in self._down:
            blind = blind or inputs["gates"].get(cause, True)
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
        for alarm in inputs["alarms"]:
            blind = blind or engine.program.stages[alarm].is_in_doubt()
        return bool(blind or (awaited and awaited >= len(inputs["streams"])))

    def start(self) -> None:
        """The engine has taken up a saved state."""
        self._forget(_ALL, "restart")
        self._is_missed = not self.said
        self.policy.call("review")

    def take_in(self, guarded: "list[str]", is_restored: bool) -> None:
        """An edit may have put stages on the way that fed no output, and so outlived a break."""
        healths = self._agent.sampler.health
        if is_restored or [
            stream for stream in self.inputs["streams"] if healths[stream].has_failed
        ]:
            state = self.policy.engine.home.state
            if [
                name
                for name in self.inputs["after"][_ALL]
                if name not in guarded and state.get(name)
            ]:
                self._forget(_ALL, "restart", guarded)

    def _forget(self, cause: str, reason: str, spared: "Any" = ()) -> None:
        engine, inputs = self.policy.engine, self.inputs
        self._is_blind()  # which notes the lookups that have a row
        for name in inputs["after"][cause]:
            stage, state = engine.program.stages.get(name), engine.home.state.get(name)
            if not state or name in spared:
                continue
            self.policy.journal = None  # its events would no longer lead to this state
            if name in inputs["stored"]:
                now_us = from_us = engine.home.now
                if stage.spec["op"] == "period":
                    from_us = min([now_us] + [window[0] for window in state.values()])
                about = {"policy": self.policy.name, "rules": [stage.piece.rule]}
                self._agent.framer.lose(reason, from_us, now_us, about)
            if name in inputs["alarms"]:
                stage.doubt()
            else:
                stage.forget(self._agent.settings.device)
        for holder in inputs["held"]:
            if holder in inputs["after"][cause] or not (holder or inputs["lasting"]):
                self._prompt(holder, False)

    def _prompt(self, holder: str, with_silent: bool = True) -> None:
        """Has the stages that tell only of changes say again how things stand."""
        engine = self.policy.engine
        for name in self.inputs["held"][holder][2]:
            stage, state = engine.program.stages[name], engine.home.state[name]
            if state:
                self.policy.journal = None
            if stage.spec["op"] == "alarm":
                stage.restate()
            elif stage.spec["op"] == "report":
                stage.forget(self._agent.settings.device)
            elif with_silent or holder:
                for entry in state.values():
                    told = joined(entry[2], {"active": entry[3]})
                    engine.schedule(stage.position, stage.emit, engine.home.now, told, engine.home)

    def revise(self, is_new: bool) -> None:
        """After a new plan or new values: a word that was made with others is void."""
        engine, device = self.policy.engine, self._agent.settings.device
        owners = engine.values, engine.values.get("devices", {}).get(device) or {}
        before, self._basis = self._basis, {}
        self._is_blind()  # which notes the lookups that have a row
        for holder, (digest, names, speakers) in self.inputs["held"].items():
            values = [own.get(part, {}).get(name) for part, name in names for own in owners]
            basis = self._basis[holder] = [digest, values]
            changed = before.get(holder, basis) != basis
            if holder:
                if changed:
                    engine.program.stages[holder].forget(device)
                if not engine.home.state[holder]:
                    self._prompt(holder)
            elif changed and not speakers:
                self.ends_ms = self.ends_ms or self._agent.clock.tick_ms + _NEXT_WORD_MS
            elif changed or (is_new and not self.said):
                self.said = None
                self._prompt(_ALL)
