"""`nmea`: a satellite receiver on a UART. A fix has the time at which it arrived."""

import select

from wellhead.edge.agent.codecs import nmea
from wellhead.edge.agent.driver import Driver
from wellhead.edge.micropython.drivers._pins import arrived, serial_port
from wellhead.edge.micropython.drivers._watched import Watched
from wellhead.protocol.degrees import from_e7

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SILENCE_US = 5_000_000
_GATHER_US = 50_000


class Receiver(Watched):
    fields = nmea.FIELDS
    units = nmea.UNITS
    _port: "Any" = None
    _is_listening = False

    def open(self) -> None:
        self._port = serial_port(self.options["line"])
        arrived(self._port, 1024)  # old fixes
        self._reader = nmea.Reader()
        self._heard_us = self.now_us()
        # At most a quarter of the port's buffer.
        self._gather_us = min(_GATHER_US, 2_560_000 // self.options["line"]["baud"] * 1000)

    def close(self) -> None:
        self._listen(False)

    def _listen(self, listening: bool) -> None:
        if listening and not self._is_listening:
            self.options["poller"].register(self._port, select.POLLIN)
        elif self._is_listening and not listening:
            self.options["poller"].unregister(self._port)
        self._is_listening = listening

    def is_stirred(self) -> bool:
        return self._is_listening and self._port.any() > 0

    def look(self, now_us: int) -> None:
        # Only the first byte of a burst wakes the loop. The rest are gathered by the clock.
        self._listen(not self._port.any())
        for _ in range(0 if self._is_listening else 4):
            for record in self._reader.feed(arrived(self._port, 256)):
                if record["fix"]:
                    record["lat"], record["lon"] = (
                        from_e7(record["lat_e7"]),
                        from_e7(record["lon_e7"]),
                    )
                self._heard_us = now_us
                self.give(now_us, record)
            if self._port.any() < 32:
                break
        if self._reader.bad:
            self.count("bad_sentences", self._reader.bad)
            self._reader.bad = 0
        silent = now_us - self._heard_us >= _SILENCE_US
        if self._is_listening:
            self.wake_us = None if silent else self._heard_us + _SILENCE_US
        else:
            self.wake_us = now_us + self._gather_us
        self.fault = "no RMC or GGA sentences; check `rx` and `baud`" if silent else None

    def shift(self, delta_us: int) -> None:
        super().shift(delta_us)
        self._heard_us += delta_us


def make(options: "dict[str, Any]") -> Driver:
    return Receiver(options)
