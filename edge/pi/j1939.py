"""SAE J1939 on top of a DBC: which frames are a message, and which raw values are no value."""

import re
from typing import Any

_NO_VALUE = re.compile(
    r"error|avail|reserved|n/a|\bs?na\b|no action|don.?t care|not (used|def|supp|inst)|undefined",
    re.IGNORECASE,
)
_SOURCE, _DESTINATION, _FORMAT_AND_PAGES = 0xFF, 0xFF00, 0x3FF0000


def is_declared(database: Any, message: Any) -> bool:
    """Files mark each message, or only themselves."""
    kind = database.dbc and database.dbc.attributes.get("ProtocolType")
    whole = bool(kind) and "J1939" in str(kind.value).upper()
    return bool(message.is_extended_frame and (whole or message.protocol == "j1939"))


def pattern(database: Any, message: Any, source: int | None) -> tuple[int, int]:
    """The id that the message's frames have, and the bits of it that count."""
    number = message.frame_id
    # Below format 240 (PDU1) the next byte is a destination. From there on it is part of the PGN.
    mask = _FORMAT_AND_PAGES | (_DESTINATION if number >> 16 & 0xFF >= 240 else 0)
    ids = [other.frame_id for other in database.messages if other.is_extended_frame]
    twins = [other for other in ids if not (other ^ number) & mask]
    # A file that lists a PGN more than once means the addresses that tell them apart.
    for address in (_SOURCE, _DESTINATION):
        if any((other ^ number) & address for other in twins):
            mask |= address
    if source is not None:
        number, mask = number & ~_SOURCE | source, mask | _SOURCE
    return number & mask, mask


class Senders:
    """The control units that send one message. Their values must not be mixed.

    A unit may move to a new address, but two that speak in turn are two units. Only the DBC's own
    address can settle which is meant.
    """

    def __init__(self, frame_id: int) -> None:
        self._named = frame_id & _SOURCE
        self._heard: set[int] = set()
        self._last: int | None = None
        self._changed_us = 0
        self._clash_us: int | None = None

    def takes(self, frame_id: int, now_us: int) -> bool:
        address = frame_id & _SOURCE
        if address != self._last:
            if address in self._heard:
                self._clash_us = self._clash_us or self._changed_us
            self._last, self._changed_us = address, now_us
        self._heard.add(address)
        return address == self._named if self._named in self._heard else not self._clash_us

    def clash(self) -> tuple[int, list[int]] | None:
        """Since when, and the addresses. It lasts, as one that is left may be the wrong one."""
        if self._clash_us and self._named not in self._heard:
            return self._clash_us - 1, sorted(self._heard)
        return None


def is_value(signal: Any, raw: int) -> bool:
    """False in the ranges that J1939-71 keeps for "error", "not available" and later use."""
    bits = signal.length
    if bits == 1 or signal.is_signed or signal.is_float:
        return True
    if bits < 8:
        highest = (1 << bits) - 3
    elif bits % 4 == 0:
        highest = (0xFB << bits - 8) - 1
    else:
        highest = 0x3FA if bits == 10 else (1 << bits) - 2
    # Some parameters give such a value a meaning of their own, as a gearbox does with "park".
    word = (signal.choices or {}).get(raw)
    return raw <= highest or (word is not None and not _NO_VALUE.search(str(word)))
