"""Whatever part of a data folder is damaged, the aggregator starts, and tells what was lost."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.cloud.aggregator.site import START_US, Site
from wellhead.cloud.aggregator.state import State
from wellhead.cloud.model.errors import RefusedError, UnavailableError
from wellhead.cloud.server.checkup import check_aggregator
from wellhead.cloud.storage.folder import DataFolder
from wellhead.cloud.storage.salvage import find_damage

PAGE = 4096
POLICY = """param limit = 1
stream note = posted
notes = note |> store keep 1h
total = note |> by all |> window 1min {n: count()} |> store
raw = s |> store
"""


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """Sixty notes, a second apart. The last ten came after the checkpoint."""
    with closing(Site(tmp_path_factory.mktemp("whole"))) as site:
        site.join("a")
        site.run(POLICY)
        site.aggregator.commands.set_params("p", {"limit": 7}, [], None, "test", site.now)
        for n in range(60):
            site.ms = 1000 * n
            site.post("note", device="x", n=n, text=f"note {n} " + "." * 600)
            never_due = site.now._replace(steady_ms=0)
            site.disk.write(site.aggregator.take_commit(never_due, checkpoint=n == 49))
    return site.folder.path


@pytest.fixture
def folder(whole, tmp_path):
    return DataFolder(shutil.copytree(whole, tmp_path / "data"))


def overwrite(path, at, data):
    with path.open("r+b") as file:
        file.seek(at)
        file.write(data)


def spoil(path, old):
    overwrite(path, path.read_bytes().index(old), b"\xff" * len(old))


def unreported(site):
    """The notes that are gone with no gap over them."""
    kept, gaps = site.values("notes", "n"), site.gaps(policy="p", rule="notes")
    assert len(kept) == len(set(kept))
    lost = sorted({*range(60)} - {*kept})
    return [n for n in lost if not any(gap["from"] <= n * 1000 <= gap["to"] for gap in gaps)]


def repaired(folder):
    """As `serve` does."""
    site = Site(folder.path, ms=59_000)
    site.disk.store.is_suspect = bool(find_damage(folder.store))
    site.disk.store.expire(START_US)
    return closing(site)


def test_any_one_page(whole, tmp_path):
    pages, losses = (whole / "store.sqlite").stat().st_size // PAGE, 0
    for page in range(1, pages):
        folder = DataFolder(shutil.copytree(whole, tmp_path / str(page)))
        overwrite(folder.store, page * PAGE, bytes(PAGE))
        try:
            with repaired(folder) as site:
                if "the names of rules" not in "".join(site.disk.store.repairs):
                    assert unreported(site) == [], page
                    losses += len(site.values("notes")) < 60
                site.commit(checkpoint=True)
                site.restart()
                assert find_damage(folder.store) is None
        except RefusedError as error:  # the list of tables is needed to find anything
            assert str(folder.store) in str(error) and "schema" in str(error), page
    assert losses > 5


def test_a_bad_page_of_rows_loses_only_those_and_doctor_finds_it(folder):
    at = folder.store.read_bytes().index(b"note 20 ") // PAGE * PAGE
    overwrite(folder.store, at, bytes(PAGE))
    [fault] = [check for check in check_aggregator(folder) if check.result == "fault"]
    assert str(folder.store) in fault.text
    with closing(Site(folder.path, ms=59_000)) as site:
        site.history.on_damage = lambda: setattr(site.disk.store, "is_suspect", True)
        with pytest.raises(UnavailableError, match=r"store\.sqlite is damaged"):
            site.values("notes")
        site.disk.store.expire(START_US)
        lost = sorted({*range(60)} - {*site.values("notes", "n")})
        assert 20 in lost and len(lost) <= PAGE // 600
        [gap] = site.gaps()
        assert (gap["from"], gap["to"]) == (lost[0] * 1000, lost[-1] * 1000 + 1000)
        assert gap["reason"] == "damaged" and site.gaps(policy="p", rule="raw") == []


def test_retention_repairs_what_it_runs_into(folder):
    at = folder.store.read_bytes().index(b"note 20 ") // PAGE * PAGE
    overwrite(folder.store, at, bytes(PAGE))
    with closing(Site(folder.path, ms=59_000)) as site:
        with pytest.raises(OSError, match="damaged"):
            site.disk.store.expire(START_US + 2 * 3600 * 10**6)
        site.disk.store.expire(START_US + 2 * 3600 * 10**6)
        assert site.values("notes") == []


def test_a_policy_whose_state_is_damaged_starts_afresh_with_its_params(folder):
    with closing(sqlite3.connect(folder.store)) as db, db:
        db.execute("UPDATE stream_state SET state = x'a0' WHERE name = 'policy/p'")
    assert "stream_state" in find_damage(folder.store)
    with closing(Site(folder.path, ms=59_000)) as site:
        deployment = site.aggregator.deployment("p")
        assert deployment.running and [each.value for each in deployment.settings] == [7]
        assert site.values("notes", "n") == [*range(60)]
        [gap] = site.gaps(policy="p", rule="total", since_t=START_US, until_t=START_US + 60 * 10**6)
        assert gap["reason"] == "damaged" and "open windows" in gap["detail"]
        site.restart()
        assert site.aggregator.damage == [] and len(site.gaps()) == 1


def test_a_hole_in_the_log_is_a_gap_and_later_entries_count(folder):
    spoil(max(folder.log.iterdir()), b"note 54 ")
    with closing(Site(folder.path, ms=59_000)) as site:
        assert str(folder.log) in site.aggregator.damage[0]
        assert [(gap["from"], gap["reason"]) for gap in site.gaps()] == [(53_000, "damaged")]
        site.ms = 60_000
        site.restart()
        site.wait(20_000)
        assert site.values("total", "n") == [59]


def test_damage_in_the_log_before_the_checkpoint_loses_nothing(folder):
    spoil(max(folder.log.iterdir()), b"note 10 ")
    with closing(Site(folder.path, ms=59_000)) as site:
        assert (site.aggregator.damage, site.gaps(), unreported(site)) == ([], [], [])


def test_a_lost_log_is_a_gap_and_new_rows_are_stored(folder):
    shutil.rmtree(folder.log)
    with closing(Site(folder.path, ms=59_000)) as site:
        site.ms = 61_000
        site.post("note", device="x", n=60)
        site.commit()
        assert site.values("notes", "n") == [*range(61)]
        assert [gap["reason"] for gap in site.gaps()] == ["damaged"]


@pytest.mark.parametrize("is_running", [False, True])
def test_a_lost_count_of_rows_changes_no_row_and_no_position(folder, is_running):
    with closing(Site(folder.path, ms=59_000)) as site:
        before = site.history.numbered_after("p", "notes", 0, 100)
        [(page,)] = site.history._ask("SELECT rootpage FROM sqlite_master WHERE name = 'progress'")
        store = site.disk.store
        store._db.executescript("PRAGMA wal_checkpoint(TRUNCATE); PRAGMA shrink_memory")
        overwrite(folder.store, (page - 1) * PAGE, bytes(PAGE))
        if is_running:
            store.is_suspect = True
            store.expire(START_US)
        else:
            site.restart()
        assert site.disk.store.repairs
        assert site.history.numbered_after("p", "notes", 0, 100) == before


def test_a_key_that_a_lost_entry_revoked_stays_revoked(folder):
    with closing(Site(folder.path, ms=59_000)) as site:
        site.commit(checkpoint=True)
        site.aggregator.revoke_key("a", "the one who revoked", site.now)
        site.commit()
        site.post("note", device="x", n=60)
        site.commit()
        spoil(max(folder.log.iterdir()), b"the one who revoked")
        site.restart()
        assert site.aggregator.damage and site.view("a")["revoked"]


def test_params_outlive_a_start_at_which_their_policy_cannot_be_compiled(folder, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(State, "compile", lambda *_: 1 / 0)
        site = Site(folder.path, ms=59_000)
    with closing(site):
        assert site.aggregator.deployment("p").failure
        site.push(POLICY)
        assert [each.value for each in site.aggregator.deployment("p").settings] == [7]


def test_a_lost_table_stops_its_policy_by_name_and_the_versions_stay(folder):
    text = 'table t = file("t.csv") key k\nr = s |> map {v: t[value].v} |> store'
    with closing(Site(folder.path, ms=59_000)) as site:
        site.push(text, "q", {"t.csv": b"k,v\n1,2\n"})
        site.commit(checkpoint=True)
        site.disk.store._db.execute("UPDATE table_rows SET data = x'80'")
        site.restart()
        site.commit()
        assert "its table `t`; push it again" in site.aggregator.deployment("q").failure
        with pytest.raises(RefusedError, match="`t` of version 1"):
            site.aggregator.admit_earlier("q", 1)
        assert site.push(text, "q", {"t.csv": b"k,v\n1,2\n"})["number"] == 2
