"""Backups of a folder that is being written, and what `restore` refuses."""

import io
import json
import sqlite3
import threading
import zipfile
from contextlib import closing, contextmanager

import pytest
from typer.testing import CliRunner

from wellhead.cli.main import build
from wellhead.cloud.aggregator.recovery import Disk
from wellhead.cloud.model.errors import ConflictError, RefusedError
from wellhead.cloud.model.moment import Moment
from wellhead.cloud.server.backup import MANIFEST, write_backup
from wellhead.cloud.server.opening import open_aggregator
from wellhead.cloud.server.restore import restore
from wellhead.cloud.storage.folder import DataFolder
from wellhead.cloud.storage.history import History

NOW = Moment(1_800_000_000_000_000, 0)


@contextmanager
def writing(folder):
    """Gives a function that stores the row numbered n."""
    with folder.hold(), open_aggregator(folder, folder.config()) as (aggregator, log, store):
        log._segment_bytes = 200  # so that checkpoints delete segments all the time
        aggregator.push("p", "stream s = posted\nr = s |> store", {}, "me", NOW)

        def write(n):
            aggregator.post("s", {"device": "a", "n": n}, NOW)
            Disk(log, store).write(aggregator.take_commit(NOW, checkpoint=n % 3 == 0))

        yield write


def recovered(folder):
    with folder.hold(), open_aggregator(folder, folder.config()) as (aggregator, _, _):
        rows = [record["n"] for _, record in History(folder.store).rows("p", "r")]
        assert aggregator.state.counters["posted events"] == len(rows)
        return rows


def back_up(folder, path):
    with path.open("wb") as out:
        write_backup(folder, out)
    return path


@pytest.fixture
def folder(tmp_path):
    made = DataFolder(tmp_path / "data")
    with writing(made) as write:
        for n in range(5):
            write(n)
    return made


def test_every_backup_under_load_holds_all_that_was_committed_once(tmp_path):
    folder, committed, enough = DataFolder(tmp_path / "data"), [], threading.Event()
    with writing(folder) as write:

        def keep_writing():
            while not enough.is_set():
                write(len(committed))
                committed.append(True)

        write(0), committed.append(True)
        writer = threading.Thread(target=keep_writing)
        writer.start()
        try:
            taken = [(len(committed), back_up(folder, tmp_path / f"{i}.zip")) for i in range(12)]
        finally:
            enough.set()
            writer.join()
    assert taken[-1][0] > taken[0][0]
    for least, path in taken:
        restore(path, copy := DataFolder(tmp_path / path.stem))
        rows = recovered(copy)
        assert rows == list(range(len(rows))) and len(rows) >= least


def test_other_files_come_along_and_stay_private(folder, tmp_path):
    (folder.path / "broker" / "run").mkdir(parents=True)
    (folder.path / "broker" / "ca.key").write_text("secret")
    (folder.path / "broker" / "run" / "viewer.acl").write_text("made at each start")
    folder.remember(url="http://127.0.0.1:1")
    with closing(sqlite3.connect(folder.path / "orders.db", isolation_level=None)) as orders:
        orders.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t AS SELECT 7")
        arguments = ["backup", str(tmp_path / "b.zip"), "--data", str(folder.path)]
        assert CliRunner().invoke(build(["backup"]), arguments).exit_code == 0
    assert "already exists" in CliRunner().invoke(build(["backup"]), arguments).stderr
    restore(tmp_path / "b.zip", copy := DataFolder(tmp_path / "copy"))
    assert copy.root_key() == folder.root_key() and copy.admin_token() != folder.admin_token()
    assert [path.name for path in (copy.path / "broker").iterdir()] == ["ca.key"]
    assert copy.addresses()["url"] is None
    with closing(sqlite3.connect(copy.path / "orders.db")) as orders:
        assert orders.execute("SELECT * FROM t").fetchall() == [(7,)]
    paths = [tmp_path / "b.zip", copy.path, *copy.path.rglob("*")]
    assert [path.name for path in paths if path.stat().st_mode & 0o077] in ([], ["lock"])


def test_a_folder_in_use_or_with_data_is_never_overwritten(folder, tmp_path):
    path = back_up(folder, tmp_path / "b.zip")
    with writing(folder) as write:
        write(5)
        with pytest.raises(ConflictError, match="stop it first"):
            restore(path, folder, replace=True)
    with pytest.raises(ConflictError, match="not empty"):
        restore(path, folder)
    with pytest.raises(ConflictError, match="holds other files"):
        restore(path, DataFolder(tmp_path), replace=True)
    (folder.path / "addresses.json").write_text("damaged")
    aside = restore(path, folder, replace=True)["set_aside"]
    assert recovered(folder) == [0, 1, 2, 3, 4]
    assert recovered(DataFolder(aside)) == [0, 1, 2, 3, 4, 5]


def rewritten(data, change):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(files.pop(MANIFEST))
    change(files, manifest)
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
        archive.writestr(MANIFEST, json.dumps(manifest | {"files": list(files)}))
    return out.getvalue()


def without_log(files, _):
    for name in [name for name in files if name.startswith("log/")]:
        del files[name]


DAMAGE = [
    (lambda data: data[: len(data) // 2], "not a whole"),
    (lambda data: b"text", "not a whole"),
    (lambda data: data[:90] + bytes([data[90] ^ 4]) + data[91:], "not a whole"),
    (lambda data: rewritten(data, lambda _, m: m.update(format=2)), "upgrade Wellhead"),
    (lambda data: rewritten(data, lambda f, _: f.update({"../out": b""})), "no backup holds"),
    (lambda data: rewritten(data, lambda f, _: f.pop("devices.key")), "devices.key is missing"),
    (lambda data: rewritten(data, without_log), "rows that its log does not"),
]


@pytest.mark.parametrize(("damage", "words"), DAMAGE)
def test_a_bad_backup_changes_nothing(folder, tmp_path, damage, words):
    path = back_up(folder, tmp_path / "b.zip")
    path.write_bytes(damage(path.read_bytes()))
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(RefusedError, match=words):
        restore(path, folder, replace=True)
    assert sorted(tmp_path.rglob("*")) == before
