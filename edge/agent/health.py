"""Whether a stream is good, or failing and since when. A failure is also an open gap."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from wellhead.edge.agent.driver import Driver
    from wellhead.edge.agent.framer import Framer

ONLY_NULL = "it gives only null"
_NULL_US = 1_000_000  # a shorter run of nulls is a glitch
_SILENT_US = 2_000_000  # or three periods
_ALL = ""  # in the place of a field


class Health:
    def __init__(self, stream: str, driver: "Driver", framer: "Framer") -> None:
        self._stream, self._driver, self._framer = stream, driver, framer
        self.error: str | None = None  # what the driver raised, until it gives an event again
        self.fault: str | None = None
        self.dead: list[str] | None = None  # the fields that fail, if not all do
        self.since_us = 0
        self.proven = False  # it has given a value since it was started, or last failed
        self._fields: Any = None  # those that rules read; None while no rule runs
        self.heard_us = self._patience_us = 0
        self._nulls: dict[str, int] = {}  # each field that is null now, and since when

    def watch(self, t: int, fields: "list[str] | None", rates_uhz: "list[int] | None") -> None:
        if fields is None or self._fields is None:
            self.heard_us, self._nulls, self.proven, self.error = t, {}, False, None
        self._fields = fields
        hertz = self._driver.rate
        if hertz and rates_uhz:
            hertz = min(hertz, max(rates_uhz) / 1_000_000)
        self._patience_us = max(_SILENT_US, int(3_000_000 / hertz)) if hertz else 0
        if not self.fault:  # the last event may be old only because the rules were slower
            self.heard_us = max(self.heard_us, t - _NULL_US)

    def saw(self, samples: "Any") -> None:
        """A Block, or (times, records). Only where the last is null are the others looked at."""
        self.error = None
        if type(samples) is tuple:
            self.heard_us = samples[0][-1]
            last = samples[1][-1].values()
        else:
            self.heard_us = samples.time(len(samples.samples) - 1)
            last = (samples.samples[-1],)
        for value in last:
            if value is None or (isinstance(value, float) and value - value):
                break
        else:
            if not (self._nulls or self.fault):
                self.proven = True
                return
        self._look_closely(samples)

    def _look_closely(self, samples: "Any") -> None:
        if type(samples) is not tuple:
            indexes = range(len(samples.samples))
            samples = map(samples.time, indexes), map(samples.record, indexes)
        nulls = self._nulls
        for t, record in zip(samples[0], samples[1]):
            count = len(record) - 1  # less the device
            for name, value in record.items():
                if value is None or (isinstance(value, float) and value - value):
                    nulls[name] = nulls.get(name, t)
                    count -= 1
                elif name in nulls:
                    del nulls[name]
            if len(record) > 1 and not count:
                nulls[_ALL] = nulls.get(_ALL, t)
            else:
                nulls.pop(_ALL, None)
                self.proven = True
            if self.fault:
                self.judge(t)
        for name in [name for name in nulls if name and name not in self._fields]:
            del nulls[name]

    def judge(self, t: int) -> None:
        """All its events up to `t` have been seen."""
        driver, since_us, dead = self._driver, None, None
        fault = self._fields is not None and (self.error or driver.fault)
        if not (fault or self.fault or self._nulls or 0 < self._patience_us < t - self.heard_us):
            return
        if fault:
            since_us = driver.fault_since_us or (self.heard_us if driver.rate else t)
            if driver.sound and not self.error:
                dead = [name for name in driver.fields or self._fields if name not in driver.sound]
                since_us = min([t] + list(self._nulls.values())) - 1
            elif _ALL in self._nulls:
                since_us = min(since_us, self._nulls[_ALL] - 1)
        elif self._fields is None:
            pass
        elif 0 < self._patience_us < t - self.heard_us:
            fault, since_us = (
                "it has stopped giving readings",
                self._nulls.get(_ALL, self.heard_us + 1) - 1,
            )
        else:
            # Nulls that came with a fault are no glitch, so the fault lasts until they end.
            lasting = 0 if self.fault else _NULL_US
            dead = sorted([name for name, at in self._nulls.items() if t - at >= lasting])
            if dead:
                fault, since_us = ONLY_NULL, min([self._nulls[name] for name in dead]) - 1
        self._change(
            t, fault or None, dead if fault and _ALL not in (dead or ()) else None, since_us
        )

    def _change(self, t: int, fault: "str | None", dead: "Any", since_us: "Any") -> None:
        key = "stream", self._stream
        if self.fault and (not fault or dead != self.dead):
            self._framer.close_gap(key, t)
            since_us = t - 1
        if fault and (not self.fault or dead != self.dead):
            self.since_us = min(since_us + 1, t)
            self.proven = self.proven and dead is not None
            about: dict[str, Any] = {"stream": self._stream, "detail": fault}
            if dead is not None:
                about["fields"] = dead
            self._framer.open_gap(key, "sensor", self.since_us, t, about)
        self.fault, self.dead = fault, dead

    def spoils(self, fields: "list[str]") -> bool:
        """Whether a rule that reads these fields has a failing input."""
        dead = self.dead
        return bool(self.fault and (dead is None or [name for name in fields if name in dead]))

    def shift(self, delta_us: int) -> None:
        self.heard_us += delta_us
        self.since_us += delta_us
        for name in self._nulls:
            self._nulls[name] += delta_us
