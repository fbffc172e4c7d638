from itertools import pairwise

from wellhead.cloud.aggregator.clock import Clock

SECOND = 10**9


def test_time_keeps_moving_when_the_wall_clock_is_set_back_and_then_meets_it():
    wall, steady = [1000 * SECOND], [0]
    clock = Clock(0, lambda: wall[0], lambda: steady[0])
    readings = [clock()]
    wall[0] -= 5 * SECOND
    for _ in range(60):
        wall[0] += SECOND
        steady[0] += SECOND
        readings.append(clock())
    steps = [after.us - before.us for before, after in pairwise(readings)]
    assert min(steps) == 900_000
    assert readings[-1] == (wall[0] // 1000, 60_000)
