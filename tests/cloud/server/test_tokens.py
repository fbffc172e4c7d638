"""Tokens and sign-in codes, on a fake clock."""

from contextlib import closing
from functools import partial

import pytest

from tests.cloud.aggregator.site import Site
from wellhead.cloud.control.tokens import CODE_LIFE_MS, Caller, Role, Tokens
from wellhead.cloud.model.errors import RefusedError

ADMIN = Caller("admin", Role.ADMIN)


@pytest.fixture
def clock():
    return [0]


@pytest.fixture
def site(tmp_path):
    with closing(Site(tmp_path / "data")) as opened:
        yield opened


@pytest.fixture
def opened(site, clock):
    def tokens():
        site.commit()
        site.restart()
        record = partial(site.aggregator.pending.record, now=site.now)
        return Tokens({"root": ADMIN}, site.aggregator.state.tokens, record, lambda: clock[0])

    return tokens


@pytest.mark.parametrize("checkpoint", [False, True])
def test_tokens_and_revocations_outlive_a_restart_and_no_file_holds_one(opened, site, checkpoint):
    tokens = opened()
    kept, caller = tokens.issue("ana", Role.TUNE, None, "admin")
    lost = [tokens.issue("ben", Role.VIEW, None, "admin")[0] for _ in range(2)]
    site.commit(checkpoint)
    assert len(tokens.revoke("ben")) == 2
    site.commit(checkpoint)
    assert [*map(opened().caller, (kept, *lost, ""))] == [caller, None, None, None]
    files = [path.read_bytes() for path in site.folder.path.rglob("*") if path.is_file()]
    assert any(b"ana" in data for data in files)
    assert not any(kept.encode() in data for data in files)


def test_a_code_works_once_and_not_for_long_and_its_token_expires(opened, clock):
    tokens = opened()
    early, late = (tokens.invite("ana", Role.OPERATE, 3600, ADMIN)[0] for _ in range(2))
    assert tokens.caller(early) is None
    token, caller = tokens.redeem(early)
    assert (caller.name, caller.role, tokens.redeem(early)) == ("ana", Role.OPERATE, None)
    clock[0] = CODE_LIFE_MS
    assert (tokens.redeem(late), tokens.caller(token)) == (None, caller)
    clock[0] = 3_600_000
    assert tokens.caller(token) is None


def test_codes_stop_with_whoever_made_them_or_whom_they_are_for(opened):
    tokens = opened()
    _, boss = tokens.issue("boss", Role.ADMIN, None, "admin")
    codes = [tokens.invite(n, Role.VIEW, None, by)[0] for n, by in [("x", boss), ("ana", ADMIN)]]
    tokens.revoke(boss.id)
    tokens.revoke("ana")
    assert [tokens.redeem(code) for code in codes] == [None, None]


@pytest.mark.parametrize("name", ["", " a", "a\n", "a/b", "..", "x" * 65, "admin", "wellhead"])
def test_a_name_that_would_confuse_the_record_is_refused(opened, name):
    with pytest.raises(RefusedError, match="name"):
        opened().issue(name, Role.VIEW, None, "admin")


@pytest.mark.parametrize(("text", "cause"), [('{"format": 2}', "upgrade"), ("[", "damaged")])
def test_a_newer_or_damaged_file_of_format_1_is_refused(opened, site, text, cause):
    site.folder.tokens.write_text(text)
    with pytest.raises(RefusedError, match=cause):
        opened()
