"""A record in the state folder of the outputs that may be away from their safe values.

After a kill or a power cut it says how to reach them, should the device file no longer do so.
"""

import contextlib
import json
import os
from pathlib import Path
from typing import Any

Tables = dict[str, dict[str, Any]]  # each output's table of the device file
_NAME = "outputs.json"


def read(folder: Path) -> tuple[str | None, Tables]:
    """The device's name, and its outputs."""
    try:
        saved = json.loads((folder / _NAME).read_bytes())
        return str(saved["device"]), {name: dict(t) for name, t in saved["outputs"].items()}
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None, {}


def write(folder: Path, device: str, tables: Tables) -> None:
    """A folder that cannot be written is reported when the state is opened."""
    path, draft = folder / _NAME, folder / f"{_NAME}.new"
    with contextlib.suppress(OSError, ValueError):
        if not tables:
            path.unlink(missing_ok=True)
        elif read(folder) != (device, tables):
            # A table may hold a password.
            with open(draft, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                json.dump({"device": device, "outputs": tables}, file, default=str)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
