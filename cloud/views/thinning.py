"""Fewer rows for a chart, with every spike still among them."""

from collections.abc import Iterable, Sequence
from typing import Any

from wellhead.cloud.model.rows import Event

MAX_KEYS = 200
_Numbered = tuple[int, Event]


class Thinner:
    """Cuts each key's rows into about `points` / 2 runs, and keeps each number's extremes in each.

    Rows are chosen, never averaged. Keys past `MAX_KEYS` are thinned together.
    """

    def __init__(self, key: Sequence[str], points: int) -> None:
        self.count = 0
        self._key = key
        self._points = points
        self._series: dict[str, _Series] = {}

    def add(self, event: Event) -> None:
        name = repr([event[1].get(field) for field in self._key])
        if name not in self._series:
            name = name if len(self._series) < MAX_KEYS else ""
            self._series.setdefault(name, _Series(self._points))
        self._series[name].add((self.count, event))
        self.count += 1

    def events(self) -> list[Event]:
        return [e for _, e in sorted(row for each in self._series.values() for row in each.rows())]


def thin(events: Iterable[Event], key: Sequence[str], points: int) -> list[Event]:
    thinner = Thinner(key, points)
    for event in events:
        thinner.add(event)
    return thinner.events()


class _Series:
    """Runs double in length whenever there are too many, so one pass and bounded memory do."""

    def __init__(self, points: int) -> None:
        self._most = max(2, points // 4 * 2)
        self._length = 1
        self._runs: list[list[_Numbered]] = []
        self._open: list[_Numbered] = []
        self._open_count = 0
        self._ends: list[_Numbered] = []

    def add(self, row: _Numbered) -> None:
        self._ends[1:] = [row]
        self._open.append(row)
        self._open_count += 1
        if self._open_count < self._length:
            if len(self._open) > 1000:
                self._open = _extremes(self._open)
            return
        self._runs.append(_extremes(self._open))
        self._open, self._open_count = [], 0
        # Runs of one or two rows lose nothing, so a series that fits is left whole.
        if len(self._runs) > self._most and len(self._runs) % 2 == 0:
            pairs = zip(self._runs[::2], self._runs[1::2], strict=True)
            self._runs = [_extremes(first + second) for first, second in pairs]
            self._length *= 2

    def rows(self) -> Iterable[_Numbered]:
        runs = (*self._runs, _extremes(self._open), self._ends)
        return dict(row for run in runs for row in run).items()


def _extremes(rows: list[_Numbered]) -> list[_Numbered]:
    if len(rows) <= 2:
        return rows
    least: dict[str, tuple[Any, int]] = {}
    most: dict[str, tuple[Any, int]] = {}
    for index, (_, (_, record)) in enumerate(rows):
        for name, value in record.items():
            if isinstance(value, int | float):
                if name not in least or value < least[name][0]:
                    least[name] = value, index
                if name not in most or value > most[name][0]:
                    most[name] = value, index
    chosen = {index for _, index in (*least.values(), *most.values())}
    return [rows[index] for index in sorted(chosen or {0})]
