"""Lines for a person watching a device. Each thing is said once, when it changes."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from wellhead.edge.agent.core import Agent

_MOST_CAUSES = 8
_QUIET_BOARD_MS = 4000  # between looks, while the aggregator has been told of no change either


class News:
    def __init__(self, agent: "Agent", broker: str, tell: "Callable[[str], None]") -> None:
        self._agent = agent
        self._broker = broker
        self.tell = tell
        self._said: dict[str, str] = {}
        self._causes: list[str] = []  # of this outage
        self._looked_ms = -_QUIET_BOARD_MS

    def say(self, subject: str, line: "str | None") -> None:
        if line is None:
            self._said.pop(subject, None)
        elif line != self._said.get(subject):
            self._said[subject] = line
            self.tell(self._agent.settings.device + ": " + line)

    def link(self, trouble: "str | None") -> None:
        """Each cause is told once in an outage, not once for each attempt."""
        if trouble is None:
            self._causes.clear()
            self.say("link", "connected to " + self._broker)
        elif trouble not in self._causes:
            self._causes = self._causes[-_MOST_CAUSES:] + [trouble]
            self.say("link", f"no broker at {self._broker}: {trouble}. Trying again.")

    def report(self) -> None:
        agent = self._agent
        quiet_ms = _QUIET_BOARD_MS if agent.settings.board and not agent.has_news else 200
        if agent.clock.tick_ms >= self._looked_ms + quiet_ms:
            self._looked_ms = agent.clock.tick_ms
            self._say_all()

    def _say_all(self) -> None:
        agent = self._agent
        for name, policy in agent.policies.items():
            if policy.removed_ms is not None:
                if "policy " + name in self._said:
                    self.say("policy " + name, "removed " + name)
                    self.say("policy " + name, None)
            elif policy.refused:
                self.say("policy " + name, f"refused {name}: {policy.refused['reason']}")
            elif policy.failed:
                self.say("policy " + name, f"{name} has stopped: {policy.failed}")
            else:
                lent = ", with rules on lease" if policy.leases else ""
                slow = "".join([f"; {rule} cannot keep up, and is paused" for rule in policy.slow])
                self.say("policy " + name, f"running {name} {policy.digest}{lent}{slow}")
        for name in agent.sampler.drivers:
            fault = agent.sampler.health[name].fault
            self.say("stream " + name, fault and f"the driver of {name} failed: {fault}")
        for name, output in agent.actuators.status().items() if agent.actuators else ():
            fault = output.get("fault")
            self.say("output " + name, fault and f"the output {name} failed: {fault}")
        if not agent.clock.is_set and agent.counters.get("connections", 0):
            late = agent.clock.tick_ms > 15_000
            advice = "no answer from the aggregator. Is it running, and is this key enrolled?"
            self.say("answer", advice if late else None)
