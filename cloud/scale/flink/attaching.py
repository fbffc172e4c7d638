"""Joins a running aggregator to the shared folder, and deletes its segments once they are spent."""

import asyncio
from collections import deque
from contextlib import suppress

from wellhead.cloud.aggregator.service import Service
from wellhead.cloud.model.errors import RefusedError
from wellhead.cloud.runtime.cutting import refusal
from wellhead.cloud.scale.flink.folder import SharedFolder

OFF = "off"
KEEP_S = 3600  # so long may the job's last checkpoint lie behind what it has read
_TRIM_S = 30
_BEHIND_SEGMENTS = 120


class Trimmer:
    """Only what one run of the job reported an hour before its latest report is deleted."""

    def __init__(self, folder: SharedFolder, aggregator: str) -> None:
        self.read = 0  # the last segment that the job has taken
        self._folder = folder
        self._aggregator = aggregator
        self._run = None
        self._reports: deque[tuple[float, int]] = deque()

    def trim(self) -> None:
        for report in self._folder.reported("job"):
            if report["run"] != self._run:
                self._run = report["run"]
                self._reports.clear()
            self.read = report["aggregators"].get(self._aggregator, {}).get("segment", 0)
            if not self._reports or self._reports[-1][1] < self.read:
                self._reports.append((report["time"], self.read))
            spent = 0
            while self._reports[0][0] < self._reports[-1][0] - KEEP_S:
                spent = self._reports.popleft()[1]
            for number, path in self._folder.segments(self._aggregator).items() if spent else ():
                if number < spent:
                    path.unlink(missing_ok=True)


def attach_cluster(service: Service, identity: str) -> SharedFolder | None:
    """The folder is kept in the log, so it holds until `--cluster` names another, or `off`."""
    aggregator = service.aggregator
    config, flink_export = aggregator.config, aggregator.state.flink_export
    path = flink_export.folder if config.cluster is None else config.cluster
    if path is None or path == OFF:
        if flink_export.folder:
            aggregator.set_cluster(None, identity, 0, service.now())
        return None
    if not config.store:
        raise RefusedError("Flink writes its rows to PostgreSQL: with --cluster, give --store too")
    folder = SharedFolder(path)
    try:
        (folder.log / identity).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RefusedError(f"cannot use {folder.path} for the cluster: {error.strerror}") from None
    for deployment in aggregator.state.running() if flink_export.folder is None else ():
        if deployment.policy and (reason := refusal(deployment.policy, clustered=True)):
            raise RefusedError(f"{reason}\nChange or remove `{deployment.name}` before --cluster.")
    # A folder restored from a backup goes on after the segments that it had made since.
    number = max(folder.segments(identity), default=0)
    if flink_export.folder == str(folder.path):
        number = max(number, flink_export.number)
    aggregator.set_cluster(str(folder.path), identity, number, service.now())
    trimmer = Trimmer(folder, identity)

    async def keep_trimming() -> None:
        while True:
            with suppress(OSError, RefusedError):  # the next segment reports a failing folder
                await asyncio.to_thread(trimmer.trim)
            await asyncio.sleep(_TRIM_S)

    def warnings() -> list[str]:
        stopped = aggregator.cluster.stopped.items()
        found = [f"On Flink, the policy {name} has stopped: {why}" for name, why in stopped]
        if flink_export.number - trimmer.read >= _BEHIND_SEGMENTS:
            found.append("Flink is minutes behind, or not running; see `wellhead cluster status`.")
        return found

    service.add_task(keep_trimming)
    service.add_warnings(warnings)
    return folder
