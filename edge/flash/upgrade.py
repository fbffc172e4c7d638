"""Brings the plans that an earlier release saved on a board to the form that this one runs."""

from wellhead.edge.agent import saves
from wellhead.edge.engine.lowering import lower
from wellhead.edge.flash.target import Target
from wellhead.edge.micropython.flash import checked, with_check
from wellhead.protocol.plan import FORMAT


def upgraded(name: str, content: bytes, target: Target) -> bytes | None:
    """The new content of a file in the state folder, or None to leave it as it is."""
    data = checked(content) if name.startswith("plan-") else None
    if data is None:
        return None
    try:
        record = saves.decode(name, data)
        if record["plan"]["format"] != FORMAT:
            return None
        record["plan"] = lower(record["plan"], record["values"]["params"], target.word_bytes == 4)
    except ValueError:  # the board will say what is wrong with it
        return None
    return b"".join(with_check(saves.encode(record)))
