"""The part of `replay` for recordings that are not evenly spaced numbers."""

import struct

from wellhead.edge.agent.driver import Driver
from wellhead.protocol.cbor import loads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Events(Driver):
    """Each row is a length, then [microseconds to the next row, record]."""

    def __init__(self, options: "dict[str, Any]") -> None:
        self.fields = options["fields"]
        self.rate = self.top_rate = options["rate"]
        self._repeat_from = options["parts"][-1][0] if options["loop"] else None
        self._file = open(options["packed"], "rb")  # noqa: SIM115
        self._due: int | None = None
        self._ended = False

    def start(self, t: int, rates_uhz: "list[int] | None", fields: "list[str] | None") -> None:
        if self._due is None and not self._ended:
            self._due = t

    def stop(self) -> None:
        self._due = None

    def due(self) -> "int | None":
        return self._due

    def shift(self, delta_us: int) -> None:
        if self._due is not None:
            self._due += delta_us

    def read(self, device: str, until: int, limit: int) -> "Any":
        times: list[int] = []
        records = []
        while self._due is not None and self._due <= until and len(times) <= limit // 8:
            head = self._file.read(4)
            if head:
                pause_us, record = loads(self._file.read(struct.unpack("<I", head)[0]))
                record["device"] = device
                times.append(self._due)
                records.append(record)
                self._due += pause_us
            elif self._repeat_from is None:
                self._due, self._ended = None, True
            else:
                self._file.seek(self._repeat_from)
        return times, records
