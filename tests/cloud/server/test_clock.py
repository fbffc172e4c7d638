"""The aggregator's clock follows the system's, but not through one wrong step."""

from itertools import pairwise

import pytest

from wellhead.cloud.aggregator.clock import Clock
from wellhead.cloud.aggregator.state import State
from wellhead.cloud.language import compile_policy

SECOND = 10**9
START_S, DAY_S = 1_800_000_000, 86_400


class Host:
    def __init__(self, wall_s=START_S, stopped_s=0):
        self.steady_s, self.offset_s = 0, wall_s
        state = State(compile_policy, 1000)
        state.now_us = stopped_s * 10**6
        self.clock = Clock(state, self._wall_ns, lambda: self.steady_s * SECOND)

    def _wall_ns(self):
        return (self.steady_s + self.offset_s) * SECOND

    def run(self, seconds, step_s=0):
        """How far the clock is, in seconds, from one that had never been stepped."""
        self.offset_s += step_s
        errors = []
        for _ in range(seconds):
            self.steady_s += 1
            errors.append(round(self.clock().us / 1e6 - START_S - self.steady_s, 3))
        return errors


@pytest.mark.parametrize("step_s", [5, -5, 40 * DAY_S, -40 * DAY_S])
def test_a_step_that_is_taken_back_leaves_no_trace(step_s):
    host = Host()
    assert set(host.run(20, step_s)) == {0}
    assert "has stepped" in host.clock.warning()
    assert set(host.run(400, -step_s)) == {0}
    assert (host.clock.warning(), host.clock.jumps) == (None, [])


@pytest.mark.parametrize(("step_s", "wait_s"), [(60, 30), (DAY_S, 300), (-DAY_S, 300)])
def test_a_step_that_stands_is_followed_and_its_undoing_at_once(step_s, wait_s):
    host = Host()
    assert host.run(wait_s + 1, step_s) == [0] * wait_s + [step_s]
    assert [round(jump.by_us / 1e6) for jump in host.clock.jumps] == [step_s + 1]
    assert host.run(1, -step_s) == [0 if abs(step_s) > 120 else step_s - 0.1]


def test_time_keeps_moving_after_a_small_step_back_and_then_meets_the_system_clock():
    errors = Host().run(90, -5)
    assert {round(after - before, 3) for before, after in pairwise(errors)} == {0, -0.1}
    assert errors[-1] == -5


def test_a_machine_that_starts_in_the_past_takes_the_time_as_soon_as_it_is_told():
    host = Host(wall_s=0, stopped_s=START_S)
    assert set(host.run(400)) == {0}
    assert "has not been set" in host.clock.warning()
    assert host.run(1, START_S + DAY_S) == [DAY_S]


def test_a_device_bears_out_a_pause_of_the_machine_but_brings_no_time_of_its_own():
    host = Host()
    assert not host.clock.witness("a", (START_S + DAY_S) * 10**6)
    assert host.run(1) == [0]
    host = Host()
    assert host.run(1, DAY_S) == [0]
    assert not host.clock.witness("a", (START_S + 1) * 10**6)
    assert host.clock.witness("b", (START_S + DAY_S) * 10**6)
    assert host.run(1) == [DAY_S]
