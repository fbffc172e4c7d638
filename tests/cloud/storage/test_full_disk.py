"""A real disk that fills up: a small tmpfs, mounted in a namespace of the test's own."""

import os
import signal
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

from tests.conftest import ROOT, missing
from tests.end_to_end.plant import Plant, until
from tests.formats.crashed import on_shifted_clock

POLICY = "stream s = posted\nbig = s |> store keep 15s\nsmall = s |> map {n} |> store\n"


def test_serve_starts_on_a_full_disk_and_retention_frees_it(tmp_path):
    (tmp_path / "data").mkdir()
    mount = f'mount -t tmpfs -o size=8m,mode=700 tmpfs "{tmp_path}/data"'
    alone = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    if subprocess.run(["env", *alone, mount], capture_output=True).returncode:
        missing("needs Linux, with the right to use `unshare`")
    script = f'{mount} && exec "$0" -m tests.cloud.storage.test_full_disk "$1"'
    subprocess.run([*alone, script, sys.executable, tmp_path], cwd=ROOT, check=True)


class Later(Plant):
    shift_s = 0

    def start(self, name, *command):
        return super().start(name, *on_shifted_clock(command, self.shift_s * 10**9))

    def post(self, n, size_bytes=50_000):
        return self.http.post("/api/streams/s", json={"n": n, "blob": os.urandom(size_bytes).hex()})

    def is_paused_with_its_reserve(self):
        """Retention lets it go for moments, in which another program could take that room."""
        self.server.send_signal(signal.SIGCONT)
        until(self.has_reserve, "the reserve")
        self.server.send_signal(signal.SIGSTOP)
        os.waitpid(self.server.pid, os.WUNTRACED)
        return self.has_reserve()

    def has_reserve(self):
        return (self.folder.path / ".reserve").stat().st_size >= 1 << 20

    def crash_with_no_room(self):
        self.kill(self.server)
        with suppress(OSError), (self.folder.path / "other").open("ab", buffering=0) as file:
            while True:
                file.write(bytes(4096))


def fill_and_free(plant):
    plant.serve()
    plant.http.put("/api/policies/p", json={"text": POLICY}).raise_for_status()
    taken = next(n for n in range(200) if plant.post(n).status_code == 503)
    until(plant.is_paused_with_its_reserve, "a pause")
    plant.crash_with_no_room()

    plant.shift_s = 15
    plant.serve()
    until(lambda: not plant.rows("p", "big"), "retention")
    for n in range(1000, 1010):
        until(lambda n=n: plant.post(n, 5000).is_success, "room for a row")
    kept = [row["n"] for row in plant.rows("p", "small")]
    assert taken > 10 and kept[:taken] == [*range(taken)] and kept[-1] == 1009

    (plant.folder.path / ".reserve").unlink()  # as in a folder of release 0.1.0
    plant.crash_with_no_room()
    refused = plant.command("serve")
    assert refused.returncode == 2 and "Traceback" not in refused.stderr
    assert str(plant.folder.path) in refused.stderr and "full" in refused.stderr


if __name__ == "__main__":
    with closing(Later(Path(sys.argv[1]))) as started:
        fill_and_free(started)
