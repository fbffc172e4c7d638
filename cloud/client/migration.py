"""Leads a handover from outside. It keeps no state, so it can be stopped anywhere and repeated."""

from base64 import b64decode, b64encode
from collections.abc import Callable, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import Any, Protocol

from wellhead.cloud.client.http import Client
from wellhead.cloud.model.errors import ConflictError, RefusedError, UnavailableError
from wellhead.cloud.model.shards import show_shards

_PIECE_BYTES = 512 << 10
_POLL_S = 0.1
_HEARING_S = 6
_PATIENCE_WAITS = 15  # after an outage, backlogs may hold a fleet's clock for twelve


class Side(Protocol):
    """An aggregator. `step` calls a method of its `Handover`, and waits until that is on disk."""

    label: str

    def view(self) -> dict[str, Any]: ...
    def step(self, name: str, **given: Any) -> Any: ...


class RemoteSide:
    def __init__(self, client: Client, label: str) -> None:
        self.client = client
        self.label = label

    def view(self) -> dict[str, Any]:
        return dict(self.client.get("shards"))

    def step(self, name: str, **given: Any) -> Any:
        if "shards" in given:
            given["shards"] = show_shards(given["shards"])
        if data := given.pop("data", None):
            for offset in range(0, len(data), _PIECE_BYTES):
                piece = b64encode(data[offset : offset + _PIECE_BYTES]).decode()
                self.step("pieces", offset=offset, piece=piece)
            given["sha256"] = sha256(data).hexdigest()
        reply = self.client.call("POST", "handover", name, body=given)
        return b64decode(reply) if name in ("describe", "bundle") else reply


class Leader:
    def __init__(
        self, sides: Sequence[Side], tell: Callable[[str], None], sleep: Callable[[float], None]
    ) -> None:
        self._sides = sides
        self._tell = tell
        self._sleep = sleep

    def hand_over(self, shards: frozenset[int], target: Side) -> None:
        """Every check comes before the first release."""
        self._finish_earlier(shards)
        sources = self._sources(shards, target)
        for source in sources:
            self._check_same_broker(source, target)
        try:
            for source, owned in sources.items():
                self._hold(owned, source, target)
            for source, owned in sources.items():
                while owned:
                    owned -= self._move_some(owned, source, target)
        except RefusedError:
            # The hold is of use only to shards that are released, or may be.
            with suppress(RefusedError):
                if not any(source.view()["released"] for source in sources):
                    target.step("call_off")
            raise

    def take_back(self, shards: frozenset[int]) -> None:
        views = {side: side.view() for side in self._sides}
        for side, view in views.items():
            if (released := view["released"]) and shards.intersection(released["shards"]):
                if released["to"] in (*view["others"], *(each["id"] for each in views.values())):
                    raise ConflictError(f"{released['to']} is running: repeat the handover to it")
                _step(side, "take_back")
                return self._tell(f"{side.label} took {show_shards(released['shards'])} back.")
        raise ConflictError(f"none of shards {show_shards(shards)} is on its way to anyone")

    def _finish_earlier(self, shards: frozenset[int]) -> None:
        views = {side: side.view() for side in self._sides}
        by_id = {view["id"]: side for side, view in views.items()}
        for side, view in views.items():
            if not (released := view["released"]):
                continue
            if released["to"] in by_id:
                self._deliver(side, by_id[released["to"]])
            elif shards.intersection(released["shards"]):
                raise ConflictError(
                    f"{side.label} has released shards {show_shards(released['shards'])} to "
                    f"{released['to']}: name that aggregator too. If it is gone for good, use "
                    "--take-back"
                )

    def _sources(self, shards: frozenset[int], target: Side) -> dict[Side, frozenset[int]]:
        owned = {side: shards.intersection(side.view()["shards"]) for side in self._sides}
        seen: frozenset[int] = frozenset()
        for some in owned.values():
            if twice := seen & some:
                raise ConflictError(
                    f"shards {show_shards(twice)} have two owners. An aggregator that is to be "
                    "handed shards starts with `wellhead serve --shards none`"
                )
            seen |= some
        if shards - seen:
            raise RefusedError(
                f"none of these aggregators owns shards {show_shards(shards - seen)}; "
                "name their owner with --data"
            )
        return {side: some for side, some in owned.items() if some and side is not target}

    def _check_same_broker(self, source: Side, target: Side) -> None:
        name = source.view()["id"]
        for _ in range(round(_HEARING_S / _POLL_S)):
            if name in target.view()["others"]:
                return
            self._sleep(_POLL_S)
        raise RefusedError(
            f"{target.label} does not hear {source.label}, so it would not hear the devices: "
            "both must be connected to one broker, and may read and write `wellhead/#` there"
        )

    def _hold(self, shards: frozenset[int], source: Side, target: Side) -> None:
        found = _step(target, "hold", data=_step(source, "describe", shards=shards))
        for name in found["copied"]:
            self._tell(f"Copied the policy {name} to {target.label}.")
        for name in found["gained"]:
            self._tell(f"Only {target.label} runs {name}, so the devices may gain it.")
        if found["copied"]:  # again, for what was posted while the target could not yet take it
            _step(target, "hold", data=_step(source, "describe", shards=shards))

    def _move_some(self, shards: frozenset[int], source: Side, target: Side) -> frozenset[int]:
        to = target.view()["id"]
        patience_s = 10 + _PATIENCE_WAITS * source.view()["wait_ms"] / 1000
        for _ in range(round(patience_s / _POLL_S)):
            marks = _step(target, "marks")
            if not (awaited := _step(source, "release", shards=shards, to=to, marks=marks)):
                return self._deliver(source, target)
            self._sleep(_POLL_S)
        raise UnavailableError(f"{source.label} has waited {patience_s:.0f} s for {awaited}")

    def _deliver(self, source: Side, target: Side) -> frozenset[int]:
        released = source.view()["released"]
        if released is None:
            raise ConflictError("another handover is running between these aggregators")
        serial = _step(target, "adopt", data=_step(source, "bundle"))
        _step(source, "delivered", serial=serial)
        shards = frozenset(released["shards"])
        self._tell(f"Handed shards {show_shards(shards)} from {source.label} to {target.label}.")
        return shards


def _step(side: Side, name: str, **given: Any) -> Any:
    try:
        return side.step(name, **given)
    except RefusedError as error:
        raise RefusedError(f"{side.label}: {error}") from None
