"""Reading the files that come with a policy into its tables' rows."""

import pickle
import subprocess
import sys
from collections.abc import Mapping
from typing import NamedTuple

from wellhead.cloud.aggregator.outside import rdf
from wellhead.cloud.aggregator.outside.errors import SourceError
from wellhead.cloud.model.errors import RefusedError
from wellhead.cloud.model.posts import plain
from wellhead.cloud.model.tables import PackedRows, Tables
from wellhead.edge.formats import FormatError, read_table

_QUICK_BYTES = 32 << 10  # read sooner than a process starts


class TableFile(NamedTuple):
    name: str
    data: bytes
    query: str | None  # SPARQL
    key: list[str]
    fields: list[str]  # that the policy reads, with its key


def read_files(files: Mapping[str, TableFile]) -> Tables:
    return {table: _read(file) for table, file in files.items()}


def is_quick(files: Mapping[str, TableFile]) -> bool:
    size_bytes = sum(len(file.data) for file in files.values())
    return size_bytes <= _QUICK_BYTES and all(file.query is None for file in files.values())


def read_in_a_process(files: Mapping[str, TableFile]) -> Tables:
    """It blocks, but leaves the interpreter to other threads."""
    request = pickle.dumps({table: tuple(file) for table, file in files.items()})
    command = [sys.executable, "-P", "-m", __name__]
    done = subprocess.run(command, input=request, stdout=subprocess.PIPE)
    if done.returncode:
        raise RefusedError("the tables' files could not be read; the machine may lack the memory")
    found: Tables | RefusedError = pickle.loads(done.stdout)
    if isinstance(found, RefusedError):
        raise found
    return found


def _read(file: TableFile) -> PackedRows:
    try:
        if file.query is not None:
            rows = rdf.query_file(file.data, file.name, file.query, file.fields)
        else:
            rows = read_table(file.data, file.name, file.fields, keys=file.key)
    except SourceError as error:
        raise RefusedError(f"{file.name}: {error}") from None
    except FormatError as error:
        raise RefusedError(str(error)) from None
    return PackedRows.of(plain(rows))


def _main() -> None:
    files = {table: TableFile(*each) for table, each in pickle.load(sys.stdin.buffer).items()}
    try:
        found: Tables | RefusedError = read_files(files)
    except RefusedError as error:
        found = error
    pickle.dump(found, sys.stdout.buffer)


if __name__ == "__main__":
    _main()
