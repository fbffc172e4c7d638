"""The folder that aggregators and Flink share. Its files appear whole, or not at all."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from wellhead.cloud.model.errors import RefusedError, check_format
from wellhead.cloud.model.segments import setup_file
from wellhead.cloud.storage.files import write_shared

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
        write_shared(self.path / "status" / f"{name}.json", data, durable=False)

    def reported(self, pattern: str) -> Iterator[dict[str, Any]]:
        for path in sorted((self.path / "status").glob(f"{pattern}.json")):
            try:
                facts = json.loads(path.read_bytes())
            except (OSError, ValueError):  # a power cut may leave it empty
                continue
            check_format(path, facts.get("format"), FORMAT)
            yield facts
