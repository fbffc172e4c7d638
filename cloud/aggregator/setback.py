"""When the aggregator's clock jumps back, all that waits for a time comes back with it."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from wellhead.cloud.aggregator.deployment import Deployment
from wellhead.cloud.aggregator.losses import CLOCK
from wellhead.cloud.model.rows import Gap
from wellhead.cloud.runtime import PolicyRuntime
from wellhead.cloud.runtime.version import AHEAD_US
from wellhead.cloud.storage.store import EVERY_DEVICE

if TYPE_CHECKING:
    from wellhead.cloud.aggregator.state import State

_DETAIL = "the aggregator's clock was set back, and the windows that were open moved with it"


def set_back(state: "State", by_us: int) -> None:
    """`by_us` is negative, and `state.now_us` is the new time. Stored rows keep their times."""
    now_us = state.now_us

    def moved(t: int) -> int:
        """A time from before a wrong step forward was right all along."""
        return min(t + by_us, now_us) if t > now_us + AHEAD_US else t

    for device in state.devices.values():
        device.enrolled_us = moved(device.enrolled_us)
        state.losses.set_back(device, moved)
        device.progress_us = device.progress_us and moved(device.progress_us)
        state.standings.of(device.name).set_back(moved)
        state.standings.tell(device.name)
    for alarm in state.alarm_list.alarms.values():
        if alarm.shelved:
            alarm.shelved["until"] += by_us // 1000
    for deployment in state.running():
        deployment.expires_us = deployment.expires_us and deployment.expires_us + by_us
        _set_policy_back(state, deployment, by_us, moved)


def _set_policy_back(
    state: "State", deployment: Deployment, by_us: int, moved: Callable[[int], int]
) -> None:
    def move(runtime: PolicyRuntime) -> None:
        engine, name = runtime.newest, deployment.name
        times = [engine.fleet.now, *(event[0] for event in engine.waiting)]
        from_us = min([state.now_us, *(moved(t) for t in times if moved(t) != t)])
        runtime.set_back(by_us, moved)
        if rules := engine.windowed_rules():
            gap = Gap(EVERY_DEVICE, name, from_us, state.now_us, None, CLOCK, {name: rules})
            state.outcome.gaps.append(gap._replace(detail=_DETAIL))

    deployment.use(move)
