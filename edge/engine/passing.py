"""`take` and `report`: which events pass follows from those that have."""

from wellhead.edge.engine.stage import Stage
from wellhead.protocol.platform import ON_BOARD

if not ON_BOARD:
    from wellhead.edge.engine.expressions import Code
    from wellhead.edge.engine.writer import Row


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
