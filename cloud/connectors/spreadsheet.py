"""CSV in which no text can be taken for a formula."""

import csv
import io
import json
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")


def csv_cell(value: object) -> str:
    if value is None:
        return ""
    if not isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    # With "\n" as the line ending, the csv module would leave a lone "\r" unquoted.
    value = value.replace("\r\n", "\n").replace("\r", "\n")
    risky = value.startswith(("\t", "\n")) or value.lstrip().startswith(_FORMULA_STARTS)
    return "'" + value if risky else value


def csv_pages(rows: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    """The header needs every field, and a later row may bring a new one, so rows wait on disk."""
    with tempfile.TemporaryFile("w+", encoding="ascii") as spool:
        columns: dict[str, None] = {}
        for row in rows:
            columns.update(dict.fromkeys(row))
            spool.write(json.dumps(row) + "\n")
        spool.seek(0)
        yield _lines([columns or ("_rule", "ts")])
        while page := [json.loads(line) for line in islice(spool, 1000)]:
            yield _lines(map(row.get, columns) for row in page)


def _lines(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(csv_cell, row) for row in rows)
    return text.getvalue()
