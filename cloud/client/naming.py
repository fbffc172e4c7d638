"""Which aggregators a command is meant for: `--data`, WELLHEAD_DATA and WELLHEAD_URL."""

import os
from collections.abc import Sequence
from pathlib import Path

from wellhead.cloud.model.errors import RefusedError
from wellhead.cloud.storage.folder import DataFolder


class Named(DataFolder):
    """One aggregator: its data folder, and any address and token that are used instead."""

    def __init__(self, path: Path | None, url: str, token: str) -> None:
        super().__init__(path)
        self.url = url
        self.token = token

    @property
    def label(self) -> str:
        return self.url or str(self.path)


def folders(given: Sequence[Path] | None) -> list[Path]:
    """Those given, else those that WELLHEAD_DATA lists as PATH does, else the user's own."""
    listed = os.environ.get("WELLHEAD_DATA", "")
    if not given and not os.path.isdir(listed):  # a folder's own name may hold the separator
        given = [Path(part) for part in listed.split(os.pathsep) if part]
    return [DataFolder(path).path for path in given or ()] or [DataFolder().path]


def named(given: Sequence[Path] | None) -> list[Named]:
    paths = folders(given)
    urls = [url.rstrip("/") for url in _listed("WELLHEAD_URL")]
    places = [(_folder_of(url, paths), url) for url in urls] or [(path, "") for path in paths]
    tokens = _listed("WELLHEAD_TOKEN") or [""]
    if len(tokens) == 1:
        tokens *= len(places)
    if len(tokens) != len(places):
        raise RefusedError(
            f"WELLHEAD_TOKEN holds {len(tokens)} tokens for {len(places)} "
            f"aggregator{'s' * (len(places) > 1)}; give one for all, or one for each in their order"
        )
    found = [Named(*place, token) for place, token in zip(places, tokens, strict=True)]
    if given and urls and all(DataFolder(path).is_held() for path in paths):
        # A command must not reach the environment's aggregators when it names others that run.
        listed = {each.path: each for each in found if _serves(each.path, each.url)}
        return [listed.get(path) or Named(path, "", "") for path in paths]
    return found


def only_one(given: Sequence[Path] | None) -> Named:
    first, *others = named(given)
    if others:
        raise RefusedError(
            f"this is for one aggregator at a time, and {len(others) + 1} are named; "
            f"name one with {'WELLHEAD_URL' if first.url else '--data'}"
        )
    return first


def _listed(variable: str) -> list[str]:
    return [part.strip() for part in os.environ.get(variable, "").split(",") if part.strip()]


def _folder_of(url: str, paths: list[Path]) -> Path:
    """Where the token for an address may be found, if none is given."""
    return next((path for path in paths if _serves(path, url)), paths[0])


def _serves(path: Path, url: str) -> bool:
    try:
        recorded: str | None = DataFolder(path).addresses().get("url")
    except (OSError, RefusedError):
        return False
    return recorded == url.replace("//localhost:", "//127.0.0.1:")
