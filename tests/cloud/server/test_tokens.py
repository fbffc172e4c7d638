"""Tokens and sign-in codes, on a fake clock."""

import pytest

from wellhead.cloud.control.tokens import CODE_LIFE_MS, Caller, Role, Tokens
from wellhead.cloud.model.errors import RefusedError

ADMIN = Caller("admin", Role.ADMIN)


@pytest.fixture
def clock():
    return [0]


@pytest.fixture
def opened(tmp_path, clock):
    return lambda: Tokens({"root": ADMIN}, tmp_path / "tokens.json", lambda: clock[0])


def test_tokens_and_revocations_outlive_a_restart_and_the_file_holds_no_token(opened, tmp_path):
    tokens = opened()
    kept, caller = tokens.issue("ana", Role.TUNE, None, "admin")
    lost = [tokens.issue("ben", Role.VIEW, None, "admin")[0] for _ in range(2)]
    assert len(tokens.revoke("ben")) == 2
    assert [opened().caller(token) for token in (kept, *lost, "")] == [caller, None, None, None]
    assert kept not in (tmp_path / "tokens.json").read_text()
    assert (tmp_path / "tokens.json").stat().st_mode & 0o077 == 0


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
def test_a_newer_or_damaged_file_is_refused(opened, tmp_path, text, cause):
    (tmp_path / "tokens.json").write_text(text)
    with pytest.raises(RefusedError, match=cause):
        opened()
