"""The stages that look at one event, or little more: all fused."""

from wellhead.edge.engine.stage import Stage
from wellhead.protocol.platform import ON_BOARD

if not ON_BOARD:
    from wellhead.edge.engine.expressions import Code
    from wellhead.edge.engine.values import unmarked
    from wellhead.edge.engine.writer import Row


class Filter(Stage):
    fused = True
    stateful = False

    def write(self, row: "Row") -> "Row":
        row.writer.line(f"if not {Code(self, row).holds(self.spec['when'])}:{row.writer.skip}")
        return row


class Map(Stage):
    fused = True
    stateful = False

    def write(self, row: "Row") -> "Row":
        return Code(self, row).fields(self.spec["fields"], row.only(self.kept))


class Set(Stage):
    fused = True
    stateful = False

    def write(self, row: "Row") -> "Row":
        return Code(self, row).fields(self.spec["fields"], row)


class At(Stage):
    """An entry is [used, when the next slot starts]."""

    fused = True

    def prepare(self) -> None:
        self.slots, self.micros = self.engine.program.slots(self.spec["rate"])

    def next_slot(self, t: int) -> int:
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


class Take(Stage):
    fused = True

    def prepare(self) -> None:
        self.amount("count", 0)

    def write(self, row: "Row") -> "Row":
        writer = row.writer
        entry = self.write_entry(row, "0")[2]
        writer.line(f"if {entry}[1]>={self.write_amount(row, 'count', 0)}:{writer.skip}")
        writer.line(entry + "[1]+=1")
        return row


class Report(Stage):
    """An entry is [used, time, record] of the event last passed."""

    fused = True
    times = (1,)

    def write(self, row: "Row") -> "Row":
        writer = row.writer
        sent = self.write_entry(row, "None,None")[2]
        row.bound = [sent]
        reasons = [sent + "[1] is None", Code(self, row).holds(self.spec["when"])]
        for name in self.spec["reads"]:
            was = f"({sent}[2].get({writer.const(name)}) is None)"
            reasons.append(f"{was}!=({row.field(name).code} is None)")
        writer.line(f"if not({' or '.join(reasons)}):{writer.skip}")
        writer.line(f"{sent}[1]={row.time};{sent}[2]={row.only(self.spec['reads']).record()}")
        return row


class Output(Stage):
    fused = True
    stateful = False

    def write(self, row: "Row") -> "Row":
        writer = row.writer
        channel = self.spec["channel"]
        shown = row if self.spec.get("fields") is None else row.only(self.spec["fields"])
        if self.spec.get("hide"):
            shown = Row(writer, row.time, writer.temp(f"{writer.const(unmarked)}({row.record()})"))
        if "value" in self.spec:
            shown = Code(self, row).fields([["value", self.spec["value"]]], row.only([]))
        if self.engine.plan["outputs"][channel]["kind"] == "row":
            head = "'_rule':" + writer.const(self.piece.rule) + ",'ts':" + row.ts().code
            base = ",**" + writer.whole(shown.base) if shown.base else ""
            result = "{" + head + base + "," + shown.pairs() + "}"
            writer.line(writer.named("keep_row", self.engine.rows.append) + "(" + result + ")")
        else:
            writer.show_clock()
            sink = writer.const(self.engine.sinks[channel])
            writer.line(f"{sink}({row.time},{shown.record()})")
        return row
