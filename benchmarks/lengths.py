"""Times a stage over some rows and over ten times as many, all of which it has to hold."""

from collections.abc import Callable
from functools import partial
from random import Random

from benchmarks.measure import START_MS, Row, Work, at_most, figure, race
from wellhead.simulator import Replay

TARGET = 15


def events(count: int) -> list[Row]:
    """10 ms apart. `v` is random from 0 to 1, `id` never repeats, and `e` is 0, 1 and 2 in turn."""
    rng = Random(1)
    return [{"ts": START_MS + 10 * n, "v": rng.random(), "id": n, "e": n % 3} for n in range(count)]


def compare(
    label: str,
    stage: str,
    count: int,
    check: Callable[[list[Row], list[Row]], None],
    has_target: bool = True,
) -> None:
    """`check` gets the events and their results."""
    inputs = {size: events(size) for size in (count, 10 * count)}

    def prepare(size: int) -> Work:
        return partial(Replay(f"r = s |> {stage} |> store").push, "s", inputs[size])

    contenders = {size: partial(prepare, size) for size in inputs}
    seconds = race(contenders, lambda size, rows: check(inputs[size], rows), 3)
    print(f"  {label}")
    for size, taken in seconds.items():
        figure(f"  {size:,} rows", taken * 1000, "ms")
    ratio = seconds[10 * count] / seconds[count]
    if has_target:
        at_most("  ten times the rows", ratio, TARGET)
    else:
        figure("  ten times the rows", ratio, "×")
