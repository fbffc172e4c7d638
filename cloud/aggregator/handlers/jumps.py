"""When the aggregator's clock jumps back, all that waits for a time comes back with it."""

from collections.abc import Callable
from functools import partial

from wellhead.cloud.aggregator.deployment import Deployment
from wellhead.cloud.aggregator.handlers.losses import CLOCK, Losses
from wellhead.cloud.aggregator.handlers.standing import tell
from wellhead.cloud.aggregator.state import State
from wellhead.cloud.model.moment import MAX_JUMPS, Jump
from wellhead.cloud.model.rows import EVERY_DEVICE, Gap
from wellhead.cloud.runtime import PolicyRuntime
from wellhead.cloud.runtime.version import AHEAD_US

_DETAIL = "the aggregator's clock was set back, and the windows that were open moved with it"


def follow(state: State, jump: Jump) -> list[Gap]:
    """`state.now_us` is the new time. Stored rows keep their times."""
    undone = [each for each in state.jumps[-2:] if each.is_undone_by(jump.by_us)]
    state.jumps = [*state.jumps[-MAX_JUMPS:], jump]
    now_us, by_us, losses = state.now_us, jump.by_us, Losses(state)
    if by_us > 0:
        if undone:
            _come_back(state, by_us, undone[-1])
        return []

    def moved(t: int) -> int:
        """A time from before a wrong step forward was right all along."""
        return min(t + by_us, now_us) if t > now_us + AHEAD_US else t

    for device in state.devices.values():
        state.touch(device.name)
        device.enrolled_us = moved(device.enrolled_us)
        losses.set_back(device, moved)
        device.progress_us = device.progress_us and moved(device.progress_us)
        state.standings.of(device.name).move_times(moved)
        tell(state, device.name)
    for name in state.standings.names():
        state.touch(name)
    state.standings.set_former_back(moved)
    state.alarm_list.set_back(by_us)
    # Windows that closed at a wrong step forward may now close again.
    before = [to - by for to, by in state.jumps if to - by <= now_us + AHEAD_US < to]
    reached = [now_us, *before[-1:]]
    for deployment in state.running():
        deployment.expires_us = deployment.expires_us and deployment.expires_us + by_us
        state.send(deployment, partial(_set_policy_back, deployment, reached, now_us, by_us, moved))
    return losses.gaps


def _come_back(state: State, by_us: int, wrong: Jump) -> None:
    now_us, reached_us = state.now_us, wrong.to_us - wrong.by_us
    for name in state.devices:
        state.touch(name)
        state.standings.of(name).come_back(wrong.to_us, by_us, now_us)
        tell(state, name)
    for deployment in state.running() if reached_us > now_us else ():
        state.send(deployment, partial(_mark, deployment, [now_us, reached_us], now_us))


def _set_policy_back(
    deployment: Deployment,
    reached: list[int],
    now_us: int,
    by_us: int,
    moved: Callable[[int], int],
    runtime: PolicyRuntime,
) -> None:
    engine = runtime.newest
    times = [engine.fleet.now, *(event[0] for event in engine.waiting)]
    runtime.set_back(by_us, moved)
    _mark(deployment, [*reached, *(t + by_us for t in times if moved(t) != t)], now_us, runtime)


def _mark(deployment: Deployment, times: list[int], now_us: int, runtime: PolicyRuntime) -> None:
    """The windows of these times have moved, or come a second time."""
    if rules := runtime.newest.windowed_rules():
        name, span = deployment.name, (min(times), min(max(times), now_us + AHEAD_US))
        gap = Gap(EVERY_DEVICE, name, *span, None, CLOCK, {name: rules}, _DETAIL)
        deployment.worker.results.effects.append(gap)
