"""Where a rollback goes when aggregators have had different changes."""

import pytest

from wellhead.cli.lineage import id_before, named_id
from wellhead.cloud.model.errors import RefusedError


def lineage(story):
    """`a1` is a push of `a` at time 1, `<a3` a rollback to it, and `-` a removal."""
    kept = []
    for word in story.replace("-", "").split():
        name, is_rollback = word.strip("<")[0], word[0] == "<"
        earlier = next(v for v in kept if v["id"] == name)["earlier"] if is_rollback else len(kept)
        version = {"id": name, "number": len(kept) + 1, "at": int(word[-1]), "earlier": earlier}
        kept.insert(0, version | {"is_rollback": is_rollback, "current": False})
    if kept:
        kept[0]["current"] = not story.endswith("-")
    return kept


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ("a1 b2 c3", "a1 b2 c3", "b"),
        ("x0 a1 b2 c3", "b2 c3", "b"),  # numbered differently
        ("a1 b2 c3", "a1 b2", "b"),  # the push reached only one
        ("a1 b2 c3 <b4", "a1 b2 c3", "b"),  # and so did the rollback
        ("a1 b2 c3 <b4", "a1 b2 c3 <b5", "b"),  # repeated once too often
        ("a1 b2 <a3 c4", "a1 b2 <a3 c4", "a"),
        ("a1 b2 -", "a1 b3", "b"),  # the removal reached only one
        ("a1 b2 -", "a1 b2 <b4", "b"),
        ("a1 b2", "", "a"),
    ],
)
def test_where_a_rollback_goes(one, other, expected):
    assert id_before({1: lineage(one), 2: lineage(other)}, "p") == expected
    assert id_before({1: lineage(other), 2: lineage(one)}, "p") == expected


def test_a_number_must_mean_one_version():
    kept = {1: lineage("a1 b2 c3"), 2: lineage("a1 c3")}
    assert [named_id(kept, "p", given) for given in ("1", "3", "b")] == ["a", "c", "b"]
    for given, cause in ("2", "different things"), ("4", "not kept"), ("z", "not kept"):
        with pytest.raises(RefusedError, match=cause):
            named_id(kept, "p", given)
    with pytest.raises(RefusedError, match="no earlier version"):
        id_before({1: lineage("a1"), 2: lineage("a1")}, "p")
