"""The folder that aggregators and Flink share. Its files appear whole, or not at all."""

import json
import os
import re
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from wellhead.cloud.model.errors import RefusedError, check_format
from wellhead.cloud.storage.files import sync_folder

FORMAT = 1


class SharedFolder:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).expanduser().absolute()
        self.log = self.path / "log"
        self.checkpoints = self.path / "checkpoints"
        self.savepoints = self.path / "savepoints"
        self.job_name = f"Wellhead {self.path}"

    def newest_state(self) -> Path | None:
        """The job's last checkpoint or savepoint."""
        found = [*self.checkpoints.glob("*/chk-*/_metadata"), *self.savepoints.glob("*/_metadata")]
        return max(found, key=lambda path: path.stat().st_mtime).parent if found else None

    def add(self, name: str, data: bytes) -> None:
        """A file that is there already stays as it is: Flink may have read it."""
        if not (self.path / name).exists():
            _publish(self.path / name, data, durable=True)

    def segments(self, aggregator: str) -> dict[int, Path]:
        found = (self.log / aggregator).glob("[0-9]" * 12 + ".log")
        return {int(path.stem): path for path in sorted(found)}

    def aggregators(self) -> list[str]:
        return sorted(path.name for path in self.log.glob("*") if path.is_dir())

    def setup(self, name: str) -> bytes:
        if not re.fullmatch("[0-9a-f]+", name):
            raise RefusedError("the cluster's log names a setup that cannot be one")
        return (self.path / setup_file(name)).read_bytes()

    def report(self, name: str, **facts: Any) -> None:
        """What the job says of itself, for aggregators and people. Nothing depends on it."""
        data = json.dumps(facts | {"format": FORMAT}).encode()
        _publish(self.path / "status" / f"{name}.json", data, durable=False)

    def reported(self, pattern: str) -> Iterator[dict[str, Any]]:
        for path in sorted((self.path / "status").glob(f"{pattern}.json")):
            try:
                facts = json.loads(path.read_bytes())
            except (OSError, ValueError):  # a power cut may leave it empty
                continue
            check_format(path, facts.get("format"), FORMAT)
            yield facts


def segment_file(aggregator: str, number: int) -> str:
    return f"log/{aggregator}/{number:012}.log"


def setup_file(name: str) -> str:
    return f"setups/{name}.cbor"


def _publish(path: Path, data: bytes, durable: bool) -> None:
    """Flink may run as another user, so the umask says who reads. It skips names with a dot."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        with partial.open("xb") as file:
            file.write(data)
            file.flush()
            if durable:
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    if durable:
        sync_folder(path.parent)
