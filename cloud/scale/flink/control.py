"""Submitting, stopping and watching a shared folder's job, on any Flink."""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx

from wellhead.cloud.model.errors import RefusedError, UnavailableError
from wellhead.cloud.scale.flink import programs
from wellhead.cloud.scale.flink.folder import SharedFolder

_ENDED = ("FINISHED", "CANCELED", "FAILED")
_WAIT_S = 300
_SETTINGS = {
    "execution.checkpointing.interval": "5s",
    "execution.checkpointing.min-pause": "2s",
    "execution.checkpointing.externalized-checkpoint-retention": "RETAIN_ON_CANCELLATION",
    "restart-strategy.type": "exponential-delay",
    "restart-strategy.exponential-delay.max-backoff": "30s",
}

Found = TypeVar("Found")


def wait_for(check: Callable[[], Found | None], what: str) -> Found:
    until_s = time.monotonic() + _WAIT_S
    while not (found := check()):
        if time.monotonic() > until_s:
            raise UnavailableError(f"waited {_WAIT_S} s in vain for {what}")
        time.sleep(0.25)
    return found


class Flink:
    def __init__(self, url: str, folder: SharedFolder, is_local: bool = False) -> None:
        """`is_local`: it is a `LocalFlink`."""
        self._is_local = is_local
        self.url = (url if "://" in url else f"http://{url}").rstrip("/")
        self._folder = folder
        try:
            parts = urlsplit(self.url)
            self._address = {"rest.address": parts.hostname, "rest.port": parts.port or 8081}
        except ValueError:
            parts = urlsplit("")
        if parts.scheme != "http" or not parts.hostname or parts.path or parts.username:
            raise RefusedError("a job manager's address looks like http://HOST:8081")

    def slots(self) -> int:
        return int(self._call("GET", "/overview")["slots-total"])

    def job(self) -> dict[str, Any] | None:
        """The folder's job, unless it has ended."""
        jobs = self._call("GET", "/jobs/overview")["jobs"]
        ours = (j for j in jobs if j["name"] == self._folder.job_name and j["state"] not in _ENDED)
        return next(ours, None)

    def describe(self) -> dict[str, Any]:
        if (job := self.job()) is None:
            return {"state": "not running"}
        path = f"/jobs/{job['jid']}"
        checkpoint = self._call("GET", path + "/checkpoints")["latest"].get("completed")
        failures = self._call("GET", path + "/exceptions")["exceptionHistory"]["entries"]
        vertices = self._call("GET", path)["vertices"]
        is_up = all(vertex["status"] == "RUNNING" for vertex in vertices)
        return {
            "state": "starting"
            if job["state"] == "RUNNING" and not is_up
            else job["state"].lower(),
            "id": job["jid"],
            "parallelism": max((vertex["parallelism"] for vertex in vertices), default=0),
            "checkpoint": checkpoint and checkpoint["latest_ack_timestamp"],
            "failures": len(failures),
            "last_failure": _cause(failures[0]["stacktrace"]) if failures else None,
        }

    def stop(self) -> Path | None:
        """Returns the savepoint. A job that is failing can take none, and leaves its checkpoint."""
        if (job := self.job()) is None:
            return None
        path, saved = f"/jobs/{job['jid']}", None
        if self.describe()["state"] == "running":
            request = {"targetDirectory": f"file://{self._folder.savepoints}", "drain": False}
            trigger = self._call("POST", path + "/stop", request)["request-id"]
            ask = f"{path}/savepoints/{trigger}"
            done = wait_for(lambda: self._call("GET", ask).get("operation"), "the savepoint")
            saved = done.get("location")
        if saved is None:
            self._call("PATCH", path + "?mode=cancel")
        wait_for(lambda: self.job() is None, "the job to end")
        return Path(saved.removeprefix("file:")) if saved else None

    def submit(
        self,
        store: str,
        parallelism: int,
        state: Path | None,
        python: str | None = None,
        without: Sequence[str] = (),
    ) -> None:
        """`python` is the task managers' interpreter, which must have Wellhead."""
        settings = _SETTINGS | self._address
        settings["execution.checkpointing.dir"] = f"file://{self._folder.checkpoints}"
        settings["python.execution-mode"] = "thread" if self._is_local else "process"
        options = ["--detached", "--parallelism", str(parallelism), *programs.properties(settings)]
        # Each run has a file source of its own, so the last one's state is left over.
        options += (
            ["--fromSavepoint", f"file://{state}", "--allowNonRestoredState"] if state else []
        )
        options += ["--pyClientExecutable", sys.executable]
        options += ["--pyExecutable", python or sys.executable]
        options += [
            "--pyModule",
            "wellhead.cloud.scale.flink.job",
            str(self._folder.path),
            *without,
        ]
        self._folder.log.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as logs:
            done = subprocess.run(
                programs.command("flink", "run", *options),
                env=programs.environment(Path(logs)) | {"WELLHEAD_STORE": store},
                capture_output=True,
                text=True,
            )
        if done.returncode:
            raise RefusedError(f"Flink did not take the job: {_cause(done.stderr + done.stdout)}")
        self._folder.report("flink", url=self.url, is_local=self._is_local)

    def _call(self, method: str, path: str, body: object = None) -> Any:
        try:
            reply = httpx.request(method, self.url + path, json=body, timeout=30, trust_env=False)
            return reply.raise_for_status().json()
        except (httpx.HTTPError, ValueError) as error:
            cause = str(error).partition("\n")[0]
            raise UnavailableError(f"no Flink answers at {self.url}: {cause}") from None


def _cause(trace: str) -> str:
    """The line that matters in a Java trace, which may hold a Python one."""
    lines = [line for line in trace.splitlines() if line[:1].strip()]
    errors = [line for line in lines if re.match(r"[\w.]+Error: ", line)]
    causes = [line for line in lines if line.startswith("Caused by: ")]
    return [*lines[:1], *causes, *errors][-1].removeprefix("Caused by: ")[:500] if lines else ""
