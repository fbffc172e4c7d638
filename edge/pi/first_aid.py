"""The first thing that an agent does: write the safe value of every output that its files describe.

An earlier agent may have been killed with an output on. So nothing else in a file has to be right.
"""

import contextlib
import re
import time
import tomllib
from pathlib import Path
from typing import Any

from wellhead.edge.pi.config import read_output, read_text, state_folder
from wellhead.edge.pi.outputs import Outputs
from wellhead.edge.pi.table import ConfigError, Table

_FIRST_WRITES_S = 1
_BOARD_KEYS = {"link", "wifi", "watchdog"}
_LIMITS = ("min", "max", "min_interval")
_HEADER = re.compile(r"^(?=[ \t]*\[[^\n,]*$)", re.MULTILINE)


def make_safe(files: list[Path]) -> dict[Path, Outputs]:
    """Mistakes are passed over here. Reading each file in earnest then reports them."""
    found = {}
    tables: list[tuple[Path, str, dict[str, Any]]] = []
    for file in files:
        values = _salvage(file)
        state = values.get("state")
        folder = state_folder(file, state if isinstance(state, str) else None)
        found[file] = Outputs(folder, str(values.get("device")))
        # A board's pins are not this computer's.
        if isinstance(values.get("outputs"), dict) and not _BOARD_KEYS & values.keys():
            tables += [(file, n, t) for n, t in values["outputs"].items() if type(t) is dict]
    # A user's own code comes last, since it may take long to load, or crash the process.
    for own_code in (False, True):
        for file, name, table in tables:
            if (table.get("driver") == "python") == own_code:
                _add(found[file], file, name, table)
        deadline_s = time.monotonic() + _FIRST_WRITES_S
        for outputs in found.values():
            for latch in outputs.latches.values():
                latch.is_safe(0 if latch.fault else deadline_s)
    return found


def _add(outputs: Outputs, file: Path, name: str, table: dict[str, Any]) -> None:
    # The safe value needs no limits. Any other mistake, such as a misspelt `invert`, could make
    # a write do the opposite of what is meant.
    bare = {key: table[key] for key in table if key not in _LIMITS}
    for values in [table] if bare == table else [table, bare]:
        with contextlib.suppress(Exception):
            outputs.add(name, read_output(Table(file, values, name, "outputs")))
            return


def _salvage(file: Path) -> dict[str, Any]:
    """The file's values or, if it is not valid TOML, those of its tables that are."""
    try:
        text = read_text(file, errors="replace")
    except ConfigError:
        return {}
    if (values := _parse(text)) is not None:
        return values
    top, *tables = _HEADER.split(text)
    values = {}
    for line in top.splitlines():
        values |= _parse(line) or {}
    # An output's own sub-tables stand or fall with it.
    groups: dict[tuple[str, ...], str] = {}
    for table in tables:
        key = tuple(re.findall(r"[\w-]+", table.splitlines()[0].partition("#")[0])[:2])
        groups[key] = groups.get(key, "") + table
    outputs: dict[str, Any] = {}
    for key, group in groups.items():
        values |= dict.fromkeys(_BOARD_KEYS.intersection(key[:1]))
        if key[:1] == ("outputs",) and type(some := (_parse(group) or {}).get("outputs")) is dict:
            outputs |= some
    return values | {"outputs": outputs}


def _parse(text: str) -> dict[str, Any] | None:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError):
        return None
