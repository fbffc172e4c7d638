"""The stages that are nothing but generated code. CPython only: a lowered plan has none."""

from typing import Any

from wellhead.edge.engine.expressions import Code
from wellhead.edge.engine.stage import Stage
from wellhead.edge.engine.values import unmarked
from wellhead.edge.engine.writer import Row, Value


class Filter(Stage):
    fused = True
    stateful = False

    def write(self, row: Row) -> Row:
        row.writer.line(f"if not {Code(self, row).holds(self.spec['when'])}:{row.writer.skip}")
        return row


class Map(Stage):
    fused = True
    stateful = False

    def write(self, row: Row) -> Row:
        return Code(self, row).fields(self.spec["fields"], row.only(self.kept))


class Set(Stage):
    fused = True
    stateful = False

    def write(self, row: Row) -> Row:
        return Code(self, row).fields(self.spec["fields"], row)


class Output(Stage):
    fused = True
    stateful = False

    def write(self, row: Row) -> Row:
        writer = row.writer
        channel = self.spec["channel"]
        shown: Any = row if self.spec.get("fields") is None else row.only(self.spec["fields"])
        if self.spec.get("hide"):
            shown = Row(writer, row.time, writer.temp(f"{writer.const(unmarked)}({row.record()})"))
        if "value" in self.spec:
            shown = Code(self, row).fields([["value", self.spec["value"]]], row.only([]))
            if self.spec.get("again"):
                shown.fields["event"] = Value(row.record())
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
