"""SPARQL: an endpoint's results as rows, and a query over an RDF file that came with a policy."""

import json
import re
import subprocess
import sys
from decimal import Decimal, InvalidOperation
from importlib.util import find_spec
from pathlib import PurePath
from typing import Any

from wellhead.cloud.aggregator.outside.errors import SourceError, check_columns, missing_extra
from wellhead.edge.formats import FormatError, parse_time

RESULTS = "application/sparql-results+json"
_FILE_TIMEOUT_S = 10
_MAX_RESULT_BYTES = 64 << 20
_MAX_MEMORY_BYTES = 4 << 30
_XSD = "http://www.w3.org/2001/XMLSchema#"
_WHOLE = re.compile(r"(?i).*integer|(unsigned)?(long|int|short|byte)")


def read_results(data: bytes, read: list[str]) -> list[dict[str, Any]]:
    """`read` are the columns that the policy reads."""
    try:
        results = json.loads(data)
        columns = [str(name) for name in results["head"]["vars"]]
        rows = [
            {name: _value(found[name]) if name in found else None for name in columns}
            for found in results["results"]["bindings"]
        ]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise SourceError("the reply is not the JSON result of a SPARQL SELECT") from None
    check_columns(columns, read)
    return rows


def query_file(
    data: bytes, filename: str, query: str, read: list[str] | None = None
) -> list[dict[str, Any]]:
    """In a process of its own, since nothing else can stop a query that runs too long."""
    if not find_spec("pyoxigraph"):
        raise missing_extra("an RDF file", "sparql")
    request = json.dumps([PurePath(filename).suffix[1:].lower(), query]).encode() + b"\n" + data
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            input=request,
            capture_output=True,
            timeout=_FILE_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        raise SourceError(f"the query took more than {_FILE_TIMEOUT_S} s", True) from None
    if done.returncode:
        raise SourceError(done.stderr.decode(errors="replace").strip() or "the query failed", True)
    return read_results(done.stdout, read or [])


def _value(term: dict[str, Any]) -> Any:
    text, datatype = str(term["value"]), term.get("datatype", "").removeprefix(_XSD)
    try:
        if _WHOLE.fullmatch(datatype):
            return int(text) if abs(int(text)) < 1 << 63 else text
        if datatype in ("decimal", "double", "float"):
            return float(Decimal(text))
        if datatype == "dateTime":
            return parse_time(text) // 1000
    except (ValueError, InvalidOperation, FormatError):
        return text
    return text in ("true", "1") if datatype == "boolean" else text


def _answer(extension: str, query: str, data: bytes) -> bytes:
    import pyoxigraph

    # SERVICE would call a host past the allow-list. With the word misspelt, a query that only
    # has it in a name or in text still parses, and one that has the keyword does not.
    unescaped = re.sub(r"\\(?:u|U0000)00([4-7][0-9a-fA-F])", lambda m: chr(int(m[1], 16)), query)
    harmless = re.sub(r"(?i)(servic)e", r"\1x", unescaped)
    store = pyoxigraph.Store()
    try:
        store.query(harmless)
    except SyntaxError as error:
        hint = "; a query over a file cannot use SERVICE" if harmless != unescaped else ""
        raise ValueError(f"the query is wrong{hint}: {str(error)[:200]}") from None
    syntax = pyoxigraph.RdfFormat.from_extension("rdf" if extension == "owl" else extension)
    if syntax is None:
        raise ValueError("an RDF file's name ends in .ttl, .nt, .nq, .trig, .n3, .rdf or .jsonld")
    store.load(data, syntax, base_iri="file:///")
    solutions = store.query(query, base_iri="file:///", use_default_graph_as_union=True)
    if not isinstance(solutions, pyoxigraph.QuerySolutions):
        raise ValueError("a table's query must be a SELECT")
    results = solutions.serialize(format=pyoxigraph.QueryResultsFormat.JSON) or b""
    if len(results) > _MAX_RESULT_BYTES:
        raise ValueError(f"the query's result is over {_MAX_RESULT_BYTES >> 20} MiB")
    return results


def _main() -> None:
    if sys.platform == "linux":
        import resource

        if resource.getrlimit(resource.RLIMIT_DATA)[1] == resource.RLIM_INFINITY < 0:
            limit = min(_MAX_MEMORY_BYTES, sys.maxsize)
            resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    extension, query = json.loads(sys.stdin.buffer.readline())
    try:
        sys.stdout.buffer.write(_answer(extension, query, sys.stdin.buffer.read()))
    except (SyntaxError, ValueError, OSError, RuntimeError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    _main()
