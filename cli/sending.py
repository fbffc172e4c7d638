"""Sending a policy's file to an aggregator, and waiting for what comes of it."""

import base64
import json
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wellhead.cli.arguments import read_policy
from wellhead.cli.output import fail, printable

if TYPE_CHECKING:
    from wellhead.cloud.client.http import Client

UNSETTLED = ("pending", "removing", "unknown")
_MAX_FILE_BYTES = 20 << 20
_SOURCE_WAIT_S = 5  # a slow service must not hold a push up


def send_policy(client: "Client", path: Path, body: dict[str, Any]) -> dict[str, Any]:
    """The aggregator says which files the policy needs, since only it has the plug-ins to tell."""
    from wellhead.cloud.client.http import ApiError

    name = path.name.removesuffix(".policy") if path.suffix == ".policy" else path.stem
    text, body = body["text"], body | {"filename": str(path)}
    try:
        return dict(client.call("PUT", "policies", name, body=body))
    except ApiError as error:
        if "files" not in error.body:
            raise
        body["files"] = {file: table_file(path, text, file) for file in error.body["files"]}
    return dict(client.call("PUT", "policies", name, body=body))


def table_file(policy: Path, text: str, name: str) -> str:
    if not any(json.dumps(name, ensure_ascii=plain) in text for plain in (False, True)):
        fail(f"the aggregator asked for {name!r}, which {policy} does not name")
    if Path(name).is_absolute() or ".." in Path(name).parts:
        fail(f"{policy}: the table's file {name!r} must be beside the policy, or below it")
    path = policy.parent / name
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            fail(f"{path}: a table's file may be at most {_MAX_FILE_BYTES >> 20} MiB")
        return base64.b64encode(path.read_bytes()).decode()
    except OSError as error:
        fail(f"{policy}: cannot read the table's file {path}: {error.strerror}")


def draft_of(client: "Client", path: Path) -> dict[str, Any]:
    """The text with the files that a push would send, which only the aggregator can name."""
    body: dict[str, Any] = {"text": read_policy(path), "filename": str(path), "keep_files": False}
    needed = client.call("POST", "policies", path.stem, "check", body=body)["missing_files"]
    return body | {"files": {name: table_file(path, body["text"], name) for name in needed}}


def settled(
    client: "Client", name: str, wait_s: float, sources: bool = True
) -> dict[str, Any] | None:
    """The policy once no reachable device is still changing, or None once it is gone."""
    from wellhead.cloud.client.http import ApiError

    deadline, pause_s = time.monotonic() + wait_s, 0.02
    sources_deadline = time.monotonic() + _SOURCE_WAIT_S * sources
    while True:
        try:
            view: dict[str, Any] = client.get("policies", name)
        except ApiError as error:
            if error.status == 404:
                return None
            raise
        is_changing = any(device["state"] in UNSETTLED for device in view["devices"])
        is_starting = any(source["state"] == "starting" for source in view["sources"])
        now = time.monotonic()
        if now >= deadline or not (is_changing or (is_starting and now < sources_deadline)):
            return view
        time.sleep(pause_s)
        pause_s = min(pause_s * 1.5, 0.5)


def watch_canaries(client: "Client", reply: dict[str, Any]) -> dict[str, Any]:
    """Wait for the canaries' verdict. The aggregator reaches it whether or not anyone waits."""
    from wellhead.cloud.client.http import ApiError

    name, canary = reply["policy"], reply["canary"]
    note = f"Watching {', '.join(canary['devices'])} for {canary['seconds']:g} s."
    print(printable(note), file=sys.stderr)
    while canary["state"] == "watching":
        time.sleep(0.2)
        try:
            found = client.get("policies", name)["canary"]
        except ApiError as error:
            if error.status != 404:
                raise
            reason = client.get("changes", policy=name, limit=1)[0]["summary"]
            return dict(canary, state="rolled back", reason=reason)
        if found is None or found["number"] != canary["number"]:
            fail(f"`{name}` was changed again meanwhile; see `wellhead changes`")
        canary = found
    return dict(canary)
