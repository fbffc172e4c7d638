"""Blocks: evenly spaced samples of one signal, with no record and no time of their own."""

from wellhead.edge.engine.loading import load
from wellhead.edge.engine.values import clean
from wellhead.protocol.platform import ON_BOARD

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from wellhead.edge.engine.core import Engine


class Block:
    """Sample i is `samples[i] * scale + offset`, taken `first + i` periods after `start_us`."""

    # A board's kernels take samples that its driver says are 16-bit integers in a buffer.
    signed = False
    top = 0  # if so, the largest that one can be, once a signed one has had 0x8000 added

    def __init__(
        self,
        device: str,
        start_us: int,
        rate: int,
        samples: "Any",
        first: int = 0,
        field: str = "value",
        scale: float = 1,
        offset: float = 0,
    ) -> None:
        self.device = device
        self.start_us = start_us
        self.rate = rate
        self.samples = samples
        self.first = first
        self.field = field
        self.scale = scale
        self.offset = offset
        self.divisor = 1  # in the place of `scale`, for decimals: 9 / 1000 is not 9 * 0.001

    def time(self, index: int) -> int:
        if not 1_000_000 % self.rate:  # spares a board two long integers
            return self.start_us + (self.first + index) * (1_000_000 // self.rate)
        return self.start_us + (self.first + index) * 1_000_000 // self.rate

    def record(self, index: int) -> "dict[str, Any]":
        sample = clean(self.samples[index])
        if sample is not None and (self.scale != 1 or self.offset):
            sample = clean(sample * self.scale + self.offset)
        elif self.divisor != 1:
            sample /= self.divisor
        return {"device": self.device, self.field: sample}

    def index(self, t: int) -> int:
        """The index of the first sample at or after `t`, were the block endless."""
        if not 1_000_000 % self.rate:
            return -((self.start_us - t) // (1_000_000 // self.rate)) - self.first
        return -((self.start_us - t) * self.rate // 1_000_000) - self.first


def run_samples(engine: "Engine", stream: str, block: Block, start: int, stop: int) -> None:
    """Runs part of a block sample by sample."""
    if not ON_BOARD and not engine.program.lowered:
        load("loops", "run_samples")(engine, stream, block, start, stop)
        return
    for index in range(start, stop):
        engine.event(stream, block.time(index), block.record(index))
