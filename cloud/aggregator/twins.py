"""Noticing two machines that use one device file."""

from dataclasses import dataclass, field

from wellhead.cloud.control.devices import LastSeen, remember

_TURNS = 3
_LASTING_MS = 10_000
_FORGET_MS = 120_000  # twins push each other off the broker, and come back after a backoff
_CLOCK_SLACK = 2


@dataclass
class _Rival:
    """An earlier boot that has been heard since a later one."""

    first_ms: int
    first_tick: int
    last_ms: int
    last_tick: int
    other: tuple[int, int]  # the current boot and its tick, when this one was last heard
    turns: int = 1
    shared_ms: int = 0  # for how long both have been heard

    @property
    def is_alive(self) -> bool:
        """Messages that were only delayed come in a burst, and their ticks do not keep time."""
        heard_ms, lived_ms = self.shared_ms, self.last_tick - self.first_tick
        return self.turns >= _TURNS and min(heard_ms, lived_ms * _CLOCK_SLACK) >= _LASTING_MS


@dataclass
class Twins:
    _rivals: dict[str, dict[int, _Rival]] = field(default_factory=dict)

    def hear(self, name: str, last_seen: LastSeen, boot: int, tick: int, now_ms: int) -> None:
        """A message of a boot that is known, and is not the current one."""
        rivals = self._rivals.setdefault(name, {})
        rival, other = rivals.get(boot), next(reversed(last_seen.ticks.items()))
        if tick <= max(last_seen.ticks[boot], rival.last_tick if rival else 0):
            return
        if rival is None or now_ms - rival.last_ms > _FORGET_MS:
            remember(rivals, boot, _Rival(now_ms, tick, now_ms, tick, other))
        else:
            if other != rival.other:
                rival.turns, rival.shared_ms = rival.turns + 1, now_ms - rival.first_ms
            rival.last_ms, rival.last_tick, rival.other = now_ms, tick, other

    def forget_old(self, now_ms: int) -> None:
        for name, rivals in list(self._rivals.items()):
            if all(now_ms - each.last_ms > _FORGET_MS for each in rivals.values()):
                del self._rivals[name]

    def forget(self, name: str) -> None:
        self._rivals.pop(name, None)

    def __contains__(self, name: str) -> bool:
        return name in self._rivals and any(each.is_alive for each in self._rivals[name].values())

    def names(self) -> list[str]:
        return sorted(name for name in self._rivals if name in self)
