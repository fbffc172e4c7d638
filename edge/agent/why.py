"""Answers `why`: counts what goes through one rule's stages, for as long as somebody asks.

It is imported with the first such question.
"""

from wellhead.edge.engine import tracing
from wellhead.protocol.platform import ON_BOARD

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from wellhead.edge.agent.core import Agent

_PATIENCE_MS = 30_000  # counting slows a rule, so it ends when the questions do


class Watch:
    """One rule at a time on a device."""

    def __init__(self, agent: "Agent") -> None:
        self._agent = agent
        self._watched: Any = None  # policy, rule, and which plan and engine
        self._since_ms = self._asked_ms = 0

    def answer(self, message: "dict[str, Any]") -> "dict[str, Any]":
        agent = self._agent
        policy, rule = agent.policies.get(str(message.get("policy"))), str(message.get("rule"))
        if not (policy and policy.engine):
            return {"error": "the policy is not running on this device"}
        if rule not in [piece["rule"] for piece in policy.engine.plan["pieces"]]:
            return {"error": "no part of the rule runs on this device"}
        self._asked_ms = agent.clock.tick_ms
        watched = [policy.name, rule, policy.plan_print, id(policy.engine)]
        try:
            if watched != self._watched:
                self._stop()
                self._watched, self._since_ms = watched, self._asked_ms
                if ON_BOARD or policy.engine.program.lowered:
                    if message["plan"]["digest"] != policy.digest:
                        raise ValueError("the question is about another version")
                    tracing.watch_lowered(policy.engine, message["plan"])
                else:
                    tracing.watch(policy.engine, rule)
            report = tracing.report(policy.engine, rule, agent.settings.device)
        except Exception as error:  # a question must never stop a policy
            self._stop()
            return {"error": "the device cannot watch the rule: " + repr(error)[:200]}
        if message.get("stop"):
            self._stop()
        return {"watched": self._asked_ms - self._since_ms, "report": report}

    def expired(self) -> bool:
        if self._agent.clock.tick_ms > self._asked_ms + _PATIENCE_MS:
            self._stop()
        return self._watched is None

    def _stop(self) -> None:
        watched, self._watched = self._watched, None
        policy = watched and self._agent.policies.get(watched[0])
        if policy and policy.engine:
            try:
                tracing.stop(policy.engine)
            except Exception as error:
                policy.fail(error)
