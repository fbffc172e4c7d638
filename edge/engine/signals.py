"""A board's kernel for a rule that publishes a fast signal: its samples leave in packed blocks.

The general code takes the first few samples of each stretch, which share their window with earlier
ones, and is given the last few again, so its state is as if it had seen them all.
"""

from wellhead.edge.engine.integers import IntegerKernel
from wellhead.edge.engine.kernels import Unfit
from wellhead.edge.engine.viper import slide

TYPE_CHECKING = False
if TYPE_CHECKING:
    from wellhead.edge.engine.block import Block

_SLOWEST_PERIOD_US = 4000  # a board writes slower signals as JSON itself


class SignalKernel(IntegerKernel):
    def horizon(self, block: "Block", start: int, stop: int) -> int:
        picks = self.picks(block, start, stop)
        period_us, rest = divmod(picks.step * 1_000_000, block.rate)
        sink = self.engine.sinks[self.spec["channel"]]
        if not hasattr(sink, "expect"):
            raise Unfit
        if rest or period_us > _SLOWEST_PERIOD_US:
            sink.expect(None)
            raise Unfit
        count, divisor = self.spec["count"], self.spec["divisor"]
        a, b = self.lines[0]
        b = (b - a * self.job[7]) * count
        if divisor > 1:
            a, b = a / divisor, b / divisor
        sink.expect((self.spec["field"], a, b, period_us, 4 if count * block.top > 0xFFFF else 2))
        return picks.stop

    def absorb(self, block: "Block", start: int, stop: int) -> None:
        picks, job = self.picks(block, start, stop), self.job
        shared = self.spec["count"] - 1
        if len(picks) <= 2 * shared:
            self._push(block, picks)
            return
        self._push(block, picks[:shared])
        sink, rest = self.engine.sinks[self.spec["channel"]], picks[shared:]
        taken = len(rest)
        while len(rest):
            job[0], job[2], job[3] = rest.start, rest.step, shared + 1
            job[8], job[1], job[9] = sink.take(block.time(rest.start), len(rest))
            if job[1]:
                slide(block.samples, job, sink.samples)
            rest = rest[job[1] or len(rest) :]
        if shared:
            for stage in self.at, self.window:
                if stage:
                    stage.forget(block.device)
            self._push(block, picks[-shared:])
        self.passed(block, picks)
        self.credit(block, stop, (stop - start - 2 * shared, taken - shared, taken))

    def _push(self, block: "Block", picks: range) -> None:
        for index in picks:
            self.piece.push(block.time(index), block.record(index))
            self.engine.drain()
