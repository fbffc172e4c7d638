"""`at`: the first event of each slot."""

from wellhead.edge.engine.stage import Stage
from wellhead.protocol.platform import ON_BOARD

if not ON_BOARD:
    from wellhead.edge.engine.writer import Row


class At(Stage):
    """An entry is [used, when the next slot starts]."""

    fused = True

    def prepare(self) -> None:
        self.slots, self.micros = self.engine.program.slots(self.spec["rate"])

    def next_slot(self, t: int) -> int:
        if self.slots == 1:  # spares a board four long integers
            return t + (self.micros - t % self.micros)
        # Slots start on whole microseconds, as samples do, so `at 3kHz` loses none of 3 kHz.
        return (((t + 1) * self.slots - 1) // self.micros + 1) * self.micros // self.slots

    def write(self, row: "Row") -> "Row":
        writer = row.writer
        t = writer.temp(row.time)
        entry = self.write_entry(row, t)[2]
        writer.line(f"if {t}<{entry}[1]:{writer.skip}")
        writer.line(f"{entry}[1]={writer.const(self)}.next_slot({t})")
        return row

    def shift(self, delta_us: int) -> None:
        self.state().clear()
