"""Takes the place of `machine` for code that may read the ADC while DMA is sampling it.

The real `read_u16` would switch the input and put a stray reading among the samples. This one
has the input sampled with the others, and gives its newest reading.
"""

import sys

import machine

from wellhead.edge.micropython.drivers.adc_dma import converter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_opened: "dict[Any, Any]" = {}


class Shared:
    CORE_TEMP = machine.ADC.CORE_TEMP

    def __init__(self, source: "Any") -> None:
        if source not in _opened:  # opening the temperature sensor writes to the ADC's registers
            _opened[source] = machine.ADC(source)
        self._adc = _opened[source]
        self._channel = converter.include(self._adc)

    def read_u16(self) -> int:
        if not converter.readers:
            return self._adc.read_u16()
        reading = converter.latest(self._channel)
        return reading << 4 | reading >> 8


sys.modules["machine"] = sys.modules[__name__]
globals().update(machine.__dict__)
globals()["ADC"] = Shared
