"""Enrolling a device, whether or not the aggregator is running, and the file that results."""

import os
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any, NamedTuple

import tomli_w

from wellhead.cloud.client.http import Client
from wellhead.cloud.model.broker import BrokerAddress
from wellhead.cloud.model.errors import ConflictError, RefusedError, UnavailableError
from wellhead.cloud.model.sockets import LOOPBACK
from wellhead.cloud.server.logins import PEER, enrolled_fields
from wellhead.cloud.storage.folder import DataFolder

FORMAT = 1
_PATIENCE_S = 20
_NEEDS_BROKER = (
    "this device logs in at the Mosquitto of another aggregator: both must be running, and named"
)

_HEAD = "# A Wellhead device. The key is its identity: keep this file private.\n"
_EXAMPLE = """
# Add its sensors below, then start it with `wellhead agent FILE`. For example:
#
# [streams.vibration]
# driver = "replay"
# file = "recording.tsv"
# rate = 20000
# loop = true
"""


class Identity(NamedTuple):
    device: str
    key: str
    broker: str
    username: str | None = None  # these three are for the broker of `serve --listen`
    password: str | None = None
    ca: str | None = None
    max_message_bytes: int | None = None
    max_topic_bytes: int | None = None

    def as_toml(self) -> str:
        given = {name: value for name, value in self._asdict().items() if value is not None}
        return _HEAD + tomli_w.dumps({"format": FORMAT, **given}, multiline_strings=True) + _EXAMPLE


def enroll(
    folder: DataFolder,
    name: str,
    tags: dict[str, Any],
    replace: bool,
    group: Sequence[DataFolder] = (),
) -> Identity:
    """Through the API if an aggregator has the folder, else by holding the folder for a moment."""
    if os.environ.get("WELLHEAD_URL"):
        return _through_api(Client.find(folder), group, name, tags, replace)
    deadline = time.monotonic() + _PATIENCE_S
    while True:
        try:
            if not folder.is_held():
                return _directly(folder, name, tags, replace)
            client = Client.find(folder)
        except UnavailableError:  # an aggregator is starting, or another `enroll` has the folder
            if time.monotonic() > deadline:
                raise UnavailableError(f"{folder.path} is in use, and nothing answers") from None
            time.sleep(0.1)
        else:
            return _through_api(client, group, name, tags, replace)


def change_key(
    owner: Client, group: Sequence[DataFolder], device: str, *call: str, body: object = None
) -> dict[str, Any]:
    """Makes a call that gives or ends a device's key, and lets its login at the broker follow."""
    if not owner.get("shards")["joined"]:
        return dict(owner.call(*call, body=body))
    for folder in group:
        with ExitStack() as stack:
            runs_broker = False
            with suppress(RefusedError):
                host = stack.enter_context(closing(Client.find(folder)))
                runs_broker = host.get("shards")["runs_broker"]
            if not runs_broker:
                continue
            reply = dict(owner.call(*call, body=body))
            if "key" in reply:
                return reply | dict(host.call("PUT", "logins", device, body={"key": reply["key"]}))
            host.call("DELETE", "logins", device)
            return reply
    raise RefusedError(_NEEDS_BROKER)


def _through_api(
    client: Client, group: Sequence[DataFolder], name: str, tags: dict[str, Any], replace: bool
) -> Identity:
    with closing(client):
        body = {"device": name, "tags": tags, "replace": replace}
        found = change_key(client, group, name, "POST", "devices", body=body)
    return Identity(**{name: found[name] for name in Identity._fields if name in found})


def _directly(folder: DataFolder, name: str, tags: dict[str, Any], replace: bool) -> Identity:
    from wellhead.cloud.aggregator.clock import Clock
    from wellhead.cloud.aggregator.recovery import Disk
    from wellhead.cloud.server.opening import open_aggregator

    with ExitStack() as stack:
        try:
            stack.enter_context(folder.hold())
        except ConflictError as error:
            raise UnavailableError(error) from None
        config = folder.config()
        if used := config.broker or folder.addresses().get("broker"):
            broker = BrokerAddress.parse(used)
        else:
            broker = BrokerAddress(LOOPBACK, folder.broker_port(config))
        if broker.username == PEER:
            raise RefusedError(_NEEDS_BROKER)
        aggregator, log, store = stack.enter_context(open_aggregator(folder, config))
        now = Clock(aggregator.state)()
        aggregator.ownership.settle(config.shards, now)
        key = aggregator.enroll(name, tags, "admin", now, replace)
        commit = aggregator.take_commit(now)
        assert commit is not None
        Disk(log, store).write(commit)
    fields: dict[str, Any] = {"broker": str(broker), **enrolled_fields(folder, name, key)}
    return Identity(name, key.hex(), **fields, **config.device_limits)
