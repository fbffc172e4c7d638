"""A restore lets nobody back in who was shut out, and a client's position skips no row."""

import shutil
from contextlib import closing
from functools import partial

import pytest

from tests.cloud.aggregator.site import Site
from wellhead.cloud.control.tokens import Role, Tokens
from wellhead.cloud.server.backup import write_backup
from wellhead.cloud.server.restore import restore
from wellhead.cloud.storage.folder import DataFolder

NAMES = ("kept", "revoked", "rotated", "unenrolled")


def tokens(site):
    record = partial(site.aggregator.pending.record, now=site.now)
    return Tokens({}, site.aggregator.state.tokens, record)


@pytest.fixture
def site(tmp_path):
    """Each of its devices and tokens has met its name's fate since the backup."""
    with closing(Site(tmp_path / "data")) as site:
        for name in NAMES:
            site.join(name)
        site.run("stream note = posted\nnotes = note |> store")
        site.given = {n: tokens(site).issue(n, Role.ADMIN, None, "admin")[0] for n in NAMES[:2]}
        site.post("note", n=1)
        site.commit()
        site.backup, site.admin = tmp_path / "backup.zip", site.folder.admin_token()
        with site.backup.open("wb") as file:
            write_backup(site.folder, file)
        tokens(site).revoke("revoked")
        site.aggregator.revoke_key("revoked", "admin", site.now)
        site.new_key = site.aggregator.rotate_key("rotated", "admin", site.now)
        site.aggregator.unenroll("unenrolled", "admin", site.now)
        site.post("note", n=2)
        site.commit()
        site.position = site.history.end("p", "notes")
        site.close()
        yield site


def heard(site):
    for device in site.devices.values():
        device.heartbeat()
    return [name for name in NAMES if site.view(name)["online"]]


def working(site):
    return [name for name, token in site.given.items() if tokens(site).caller(token)]


@pytest.mark.parametrize("times", [1, 2])
def test_the_replaced_folder_says_who_is_let_in(site, times):
    site.folder.token_file.write_text("wh_made_anew_after_the_backup\n")
    for _ in range(times):
        assert restore(site.backup, site.folder, replace=True)["warning"] is None
    site.restart()
    assert (heard(site), working(site)) == (["kept"], ["kept"])
    assert site.folder.admin_token() == "wh_made_anew_after_the_backup"
    site.devices["rotated"].key = site.new_key
    assert heard(site) == ["kept", "rotated"]
    assert site.aggregator.commands.approve_keys(None, "admin", site.now) == []


@pytest.mark.parametrize("gone", ["", "store.sqlite", "devices.key"])
def test_with_no_such_folder_tokens_are_void_and_keys_wait_for_a_review(site, gone):
    (site.folder.path / gone).write_text("?" * 200) if gone else shutil.rmtree(site.folder.path)
    assert "wellhead approve" in restore(site.backup, site.folder, replace=True)["warning"]
    site.restart()
    site.commit(checkpoint=True)
    site.restart()
    assert (heard(site), working(site)) == ([], [])
    assert site.folder.admin_token() != site.admin
    assert list(site.health("kept")) == ["key in review"]
    site.aggregator.revoke_key("revoked", "admin", site.now)
    approve = partial(site.aggregator.commands.approve_keys, who="admin", now=site.now)
    assert (approve(["kept"]), heard(site)) == (["kept"], ["kept"])
    assert approve(None) == ["rotated", "unenrolled"]
    assert "revoked" not in heard(site)


@pytest.mark.parametrize("is_gone", [False, True])
def test_a_position_from_before_the_restore_skips_no_row(site, is_gone):
    if is_gone:
        shutil.rmtree(site.folder.path)
    restore(site.backup, site.folder, replace=True)
    site.restart()
    site.post("note", n=3)
    site.commit()
    rows, position = site.history.after("p", "notes", site.position, 10)
    assert [record["n"] for _, record in rows] == [3] and position < 2**53


def test_an_older_copy_of_the_folder_lets_nobody_back_in(site, tmp_path):
    restore(site.backup, older := DataFolder(tmp_path / "standby"))
    with site.backup.open("wb") as file:
        write_backup(site.folder, file)
    site.folder = older
    assert restore(site.backup, older, replace=True)["warning"]
    site.restart()
    site.aggregator.commands.approve_keys(None, "admin", site.now)
    del site.devices["unenrolled"]
    for device in site.devices.values():
        device.heartbeat()
    assert [name for name in site.devices if site.view(name)["online"]] == ["kept"]
    assert working(site) == []
