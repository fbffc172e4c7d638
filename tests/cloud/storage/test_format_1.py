"""A PostgreSQL that the first release filled is read whole, and its aggregator goes on with it."""

import shutil
from contextlib import closing

import pytest

from tests.cloud.aggregator.site import Site
from tests.cloud.storage.shipped import Shipped
from tests.conftest import ROOT
from tests.postgres import sql
from wellhead.cloud.model.errors import RefusedError
from wellhead.cloud.model.rows import Gap
from wellhead.cloud.storage.folder import DataFolder
from wellhead.cloud.storage.postgres import PostgresStore

SAMPLE = ROOT / "tests/formats/v1/plant"


@pytest.fixture
def old(database):
    sql(database, (SAMPLE / "postgres.sql").read_text("utf-8"))
    return database


def test_its_rows_and_gaps_stay_and_only_new_ones_are_added(old, tmp_path):
    everything = "SELECT * FROM wellhead.rows ORDER BY policy, rule, time, fields"
    before = sql(old, everything)
    [(position,)] = sql(old, "SELECT last FROM wellhead._rules WHERE name = 'named'")
    folder = DataFolder(shutil.copytree(SAMPLE / "data", tmp_path / "data"))
    Site(folder.path, folder.config()).close()
    with closing(Shipped(folder.store, old, folder.identity())) as store:
        history = store.history
        assert [row["v"] for _, row in history.rows("plant", "named")] == [1, 100, 200, 4]
        assert sql(old, everything) == before
        store.ship()
        for rule in history.local.rules():
            assert list(history.rows(*rule)) == list(history.local.rows(*rule))
            assert history.latest(*rule) == history.local.latest(*rule)
        assert [row["v"] for _, row in history.after("plant", "named", position, 9)[0]] == [300]
        assert [gap.device for gap in history.gaps() if gap.reason == "missing"] == ["b"]
        gap = Gap("a", "plant", 1, 1, None, "sensor", {"plant": ["raw"]}, "no answer", True, "m")
        store.remote.add_gaps("x", [gap])
        assert history.gaps()[-1] == gap


def test_a_role_that_may_not_upgrade_it_is_told_who_may(old):
    sql(old, "CREATE ROLE writer LOGIN; GRANT USAGE ON SCHEMA wellhead TO writer")
    sql(old, "GRANT ALL ON ALL TABLES IN SCHEMA wellhead TO writer")
    with pytest.raises(RefusedError, match="only the role admin may upgrade"):
        PostgresStore(old.replace("admin", "writer"))
    PostgresStore(old).close()
    PostgresStore(old.replace("admin", "writer")).close()
