"""Tokens, and whose keys and tokens still hold after a restore."""

from collections.abc import Iterator

from wellhead.cloud.aggregator.handlers.devices import presence
from wellhead.cloud.aggregator.state import State
from wellhead.cloud.control.tokens import Caller
from wellhead.cloud.model import entries
from wellhead.cloud.model.effects import Effect, SkipSerials
from wellhead.cloud.model.rows import Change


def set_tokens(state: State, entry: entries.SetTokens) -> None:
    for digest in entry.ended:
        state.tokens.pop(digest, None)
    state.tokens.update((row[0], Caller.of_row(row)) for row in entry.issued)


def approve_keys(state: State, entry: entries.ApproveKeys) -> Iterator[Effect]:
    for name in entry.devices:
        state.touch(name)
        state.devices[name].in_review = False
        yield Change(entry.who, "approve key", f"Approved the key of {name}", device=name)


def restored(state: State, entry: entries.Restored) -> Iterator[Effect]:
    set_tokens(state, entries.SetTokens(entry.tokens, list(state.tokens)))
    for name, device in state.devices.items():
        state.touch(name)
        state.standings.of(name).is_restored = True
        if name in entry.keys:
            device.salt, device.mask, device.revoked, device.in_review = entry.keys[name]
        elif entry.knows_all:
            device.revoked, device.in_review = True, False
        else:
            device.in_review = not device.revoked
        if device.online and not device.is_admitted:
            presence(state, entries.Presence(name, False, False))
    yield SkipSerials(entry.least_serial)
    yield Change(entries.SYSTEM, "restore", "Restored the data folder from a backup")
