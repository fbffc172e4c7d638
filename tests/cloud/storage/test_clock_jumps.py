"""`keep` counts the time that the aggregator saw pass, so a wrong clock deletes nothing."""

from contextlib import closing

import pytest

from tests.cloud.storage.shipped import Shipped, event, outcome
from wellhead.cloud.model.moment import Jump, surely_ago
from wellhead.cloud.storage.history import History
from wellhead.cloud.storage.store import SqliteStore

HOUR = 3_600_000_000
DAY = 24 * HOUR


@pytest.mark.parametrize(
    ("now", "age", "jumps", "before"),
    [
        (100 * DAY, 30 * DAY, [], 70 * DAY),
        (140 * DAY + HOUR, 30 * DAY, [Jump(140 * DAY, 40 * DAY)], 70 * DAY + HOUR),
        (141 * DAY, 30 * DAY, [Jump(140 * DAY, 40 * DAY)], 111 * DAY),
        (140 * DAY + 2 * HOUR, HOUR, [Jump(140 * DAY, 40 * DAY)], 140 * DAY + HOUR),
        (100 * DAY, DAY, [Jump(140 * DAY, 40 * DAY), Jump(100 * DAY, -40 * DAY)], 99 * DAY),
        (60 * DAY, DAY, [Jump(60 * DAY, -40 * DAY)], 59 * DAY),
    ],
    ids=["none", "in doubt", "a day old", "older than the age", "put right", "back"],
)
def test_a_jump_forward_counts_only_once_it_has_stood(now, age, jumps, before):
    assert surely_ago(now, age, jumps) == before


@pytest.mark.parametrize("is_shipped", [False, True])
def test_a_jump_forward_expires_nothing(tmp_path, request, is_shipped):
    path, jumps = tmp_path / "store", [Jump(40 * DAY, 40 * DAY)]
    store = Shipped(path, request.getfixturevalue("database")) if is_shipped else SqliteStore(path)
    with closing(store):
        history = store.history if is_shipped else History(path)
        store.write([outcome(1, [event(1)])])
        store.expire(40 * DAY + HOUR - 1, jumps)
        assert list(history.rows("p", "trend")) == history.latest("p", "trend") == [event(1)]
        store.expire(40 * DAY + HOUR, jumps)
        assert list(history.rows("p", "trend")) == history.latest("p", "trend") == []


def test_rows_that_arrived_by_a_clock_that_was_ahead_do_not_hold_up_expiry(tmp_path):
    arrivals = [40 * DAY, 1, HOUR]
    with closing(SqliteStore(tmp_path / "store")) as store:
        store.write([outcome(n, [event(n)], now_us=at) for n, at in enumerate(arrivals, 1)])
        store.expire(HOUR)
        assert len(list(History(tmp_path / "store").rows("p", "trend"))) == 3
        store.expire(HOUR + 1)
        assert list(History(tmp_path / "store").rows("p", "trend")) == [event(3)]
