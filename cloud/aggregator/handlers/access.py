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
    # The replaced folder may be a copy that went its own way, so the backup's revocations hold too.
    backup_ms, known = state.now_us // 1000, state.tokens
    live = [r for r in entry.tokens if r[0] in known or Caller.of_row(r).created_at > backup_ms]
    set_tokens(state, entries.SetTokens(live, list(state.tokens)))
    for name, device in state.devices.items():
        state.touch(name)
        state.standings.of(name).is_restored = True
        if name in entry.keys:
            was_revoked = device.revoked
            device.salt, device.mask, device.revoked, device.in_review = entry.keys[name]
            device.in_review |= was_revoked and not device.revoked
        elif entry.knows_all:
            device.revoked, device.in_review = True, False
        else:
            device.in_review = not device.revoked
        if device.online and not device.is_admitted:
            presence(state, entries.Presence(name, False, False))
    yield SkipSerials(entry.least_serial)
    yield Change(entries.SYSTEM, "restore", "A backup of this moment was restored")
