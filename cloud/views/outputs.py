"""A device's outputs as views show them: whether each value is current, and why it is safe."""

from functools import lru_cache
from typing import Any

from wellhead.cloud.aggregator.state import State
from wellhead.cloud.language import Policy
from wellhead.protocol.lineage import annotated

View = dict[str, Any]


def outputs(state: State, heartbeat: View, is_online: bool) -> View | None:
    if (told := heartbeat.get("outputs")) is None:
        return None
    shown = {}
    for name, output in told.items():
        shown[name] = output | {"stale": not is_online}
        if not is_online:
            shown[name] |= {"value": None, "last_value": output.get("value")}
        elif failing := _failing_inputs(state, heartbeat, output):
            shown[name]["held_safe"] = " and ".join(f"stream {s} is failing" for s in failing)
    return shown


def _failing_inputs(state: State, heartbeat: View, output: View) -> list[str]:
    """Empty unless the output has its safe value."""
    failing = {name: each for name, each in heartbeat["streams"].items() if each.get("fault")}
    if not failing or output.get("value") is None or output["value"] != output.get("safe"):
        return []
    deployment = state.deployments.get(str(output.get("policy")))
    if not (deployment and deployment.policy and deployment.policy.device_plan):
        return []
    return sorted(
        {
            name
            for each in _annotated_outputs(deployment.policy)
            if (each["kind"], each["rule"]) == ("actuate", output.get("rule"))
            for name, fields in each["inputs"]["streams"].items()
            # A rule that only watches for a stream's silence goes on without it.
            if name in failing and name not in each["inputs"]["silent"]
            if not failing[name].get("dead") or set(fields) & set(failing[name]["dead"])
        }
    )


@lru_cache(maxsize=64)
def _annotated_outputs(policy: Policy) -> list[View]:
    return list(annotated(policy.device_plan or {})["outputs"])
