"""Browsers' logins at the Mosquitto of `serve --listen`. Each is one token's, and ends with it."""

import secrets
from collections.abc import Callable
from typing import NamedTuple

from wellhead.cloud.aggregator.state import State
from wellhead.cloud.control.tokens import Caller
from wellhead.cloud.model.shards import ALL
from wellhead.cloud.server.logins import Login
from wellhead.protocol import topics

READS = "live/"


class _Viewer(NamedTuple):
    login: Login
    line: str
    is_revoked: Callable[[], bool]


class Viewers:
    def __init__(self) -> None:
        self._viewers: dict[Caller, _Viewer] = {}

    def login(self, caller: Caller, is_revoked: Callable[[], bool]) -> Login:
        if caller not in self._viewers:
            login = Login.random(f"viewer-{secrets.token_hex(6)}")
            self._viewers[caller] = _Viewer(login, login.hashed(), is_revoked)
        return self._viewers[caller].login

    def passwords(self) -> str:
        self._viewers = {who: each for who, each in self._viewers.items() if not each.is_revoked()}
        return "".join(each.line for each in self._viewers.values())


def viewers_access(state: State) -> str:
    """A device's packed blocks can be read only while all that it may pack is under `live/`."""
    elsewhere = {
        (name, digest)
        for name, deployment in state.deployments.items()
        for digest, policy in deployment.versions.items()
        for output in (policy.device_plan or {}).get("outputs", ())
        if output["kind"] == "publish" and output.get("every_us")
        if not output["topic"][0].startswith(READS)
    }
    hidden = [
        name
        for name, device in (state.devices.items() if elsewhere else ())
        if any(digest in device.holds.get(policy, ()) for policy, digest in elsewhere)
    ]
    lines = [f"read {READS}#"]
    # A line cannot name some devices, and only its owner knows what another shard's device runs.
    is_known = state.shards == ALL or not elsewhere
    if is_known and all(name == name.strip() and "%" not in name for name in hidden):
        lines += [f"deny {topics.blocks(name)}" for name in hidden] + [f"read {topics.ALL_BLOCKS}"]
    return "".join(f"pattern {line}\n" for line in lines)
