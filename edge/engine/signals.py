"""A board's kernel for a rule that publishes a fast signal: its samples leave in packed blocks.

The general code takes the first few samples. From then on the kernel alone keeps the window's last
few, and gives them back before the general code or another plan needs that state.
"""

from array import array

from wellhead.edge.engine.block import Block
from wellhead.edge.engine.integers import IntegerKernel
from wellhead.edge.engine.kernels import Unfit
from wellhead.edge.engine.viper import slide

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from wellhead.edge.engine.program import Piece

_SLOWEST_PERIOD_US = 4000  # a board writes slower signals as JSON itself


class SignalKernel(IntegerKernel):
    def __init__(self, piece: "Piece", code: "list[Any]") -> None:
        super().__init__(piece, code)
        self._recent = array("H", [0] * self.spec["count"])
        self._entry: Any = None  # the window's, while `_recent` stands for it
        self._told: Any = None  # the period and the lines that the sink expects
        self._device = ""

    def horizon(self, block: Block, start: int, stop: int) -> int:
        picks = self._picks = self.picks(block, start, stop)
        period_us = picks.step * 1_000_000
        period_us = 0 if period_us % block.rate else period_us // block.rate
        if not self._told or self._told[0] != period_us or self._told[1] is not self.lines:
            self._tell(period_us)
        return picks.stop

    def _tell(self, period_us: int) -> None:
        sink, self._told = self.engine.sinks[self.spec["channel"]], None
        if not hasattr(sink, "expect"):
            raise Unfit
        if not 0 < period_us <= _SLOWEST_PERIOD_US:
            sink.expect(None)
            raise Unfit
        count, divisor = self.spec["count"], self.spec["divisor"]
        a, b = self.lines[0]
        b = (b - a * self.job[7]) * count
        if divisor > 1:
            a, b = a / divisor, b / divisor
        width = 4 if count * self._shape[0] > 0xFFFF else 2
        sink.expect((self.spec["field"], a, b, period_us, width))
        self._told = period_us, self.lines

    def absorb(self, block: Block, start: int, stop: int) -> None:
        picks, job, size = self._picks, self.job, len(self._recent)
        if picks.stop != stop:  # another kernel's horizon is nearer
            picks = range(min(picks.start, stop), stop, picks.step)
        job[0], job[2], job[3] = picks.start, picks.step, size
        left = len(picks)
        # A `while` that stops, and a pause, take the entry away.
        if size > 1 and (self._entry or 0) is not self.window.state().get(block.device):
            left = self._take_over(block, picks)
            if not left:
                return
        taken, sink = left, self.engine.sinks[self.spec["channel"]]
        while left:
            job[8], count, job[9] = sink.take(block.time(job[0]), left)
            if not count:
                count, job[9] = left, 0
            job[1] = count
            slide(block.samples, job, sink.samples, self._recent)
            job[0] += count * picks.step
            left -= count
        self.passed(block, picks)
        if "probes" in self.spec:  # which count the samples that are given back, too
            self.engine.settle()
            self.credit(block, stop, (stop - start - 2 * size + 2, taken - size + 1, taken))

    def _take_over(self, block: Block, picks: range) -> int:
        """Says how many of the samples are left for the kernel."""
        job, shared = self.job, len(self._recent) - 1
        self._entry = None
        job[1], job[9] = shared if len(picks) > 2 * shared else len(picks), 0
        for index in picks[: job[1]]:
            self.piece.push(block.time(index), block.record(index))
            self.engine.drain()
        if job[1] < len(picks):
            slide(block.samples, job, self._recent, self._recent)
            job[0] += shared * picks.step
            self._device, self._entry = block.device, self.window.state()[block.device]
            if self not in self.engine.unsettled:
                self.engine.unsettled.append(self)
        return len(picks) - job[1]

    def settle(self) -> None:
        """Puts the window's last samples back into its state. They give no row."""
        device, entry, self._entry = self._device, self._entry, None
        if (entry or 0) is not self.window.state().get(device):
            return
        oldest, recent = self.job[10], list(self._recent)
        _, signed, field, scale, offset, divisor = self._shape
        samples = [u - 0x8000 * signed for u in recent[oldest:] + recent[:oldest]]
        block = Block(device, 0, 1, samples, 0, field, scale, offset)
        block.divisor = divisor
        slots = self.at.state() if self.at else {}
        slot = slots.get(device)
        self.window.forget(device)
        for index in range(1, len(samples)):
            slots.pop(device, None)
            self.piece.push(self.engine.lane.now, block.record(index))
            self.engine.drain()
        slots.pop(device, None)
        if slot:
            slots[device] = slot
