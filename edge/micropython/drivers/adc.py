"""`adc`: an analogue pin that is slow enough to be read from the agent's loop.

For faster ones, `edge.flash.sampling` chooses `adc_dma` or `adc_timer`.
"""

from wellhead.edge.agent.driver import Driver
from wellhead.edge.micropython.drivers._pins import analogue_pin
from wellhead.edge.micropython.drivers._polled import Polled

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Analogue(Polled):
    fields = ["value"]
    _sample: "Any" = None

    def start(self, t: int, rates_uhz: "list[int] | None", fields: "list[str] | None") -> None:
        self._sample = self._sample or analogue_pin(self.options["pin"])
        super().start(t, rates_uhz, fields)

    def measure(self) -> "dict[str, Any]":
        return {"value": self._sample() / 65535 * self.options["scale"] + self.options["offset"]}


def make(options: "dict[str, Any]") -> Driver:
    if options.get("shares_adc"):
        __import__("wellhead.edge.micropython.drivers._shared_adc")
    return Analogue(options)
