import os

import pytest

from wellhead.cloud.model.errors import RefusedError
from wellhead.cloud.storage.log import FileLog


def opened(folder, after=0, **options):
    log = FileLog(folder, **options)
    return log, list(log.recover(after))


def three_commits(folder):
    log, _ = opened(folder)
    log.append(1, [b"one", b"two"])
    log.append(3, [b"three"])
    [path] = folder.iterdir()
    before_last = path.stat().st_size
    log.append(4, [b"four", b"five"])
    log.close()
    return path, before_last


def test_entries_come_back_in_order_after_a_position(tmp_path):
    three_commits(tmp_path)
    assert opened(tmp_path, after=1)[1] == [(2, b"two"), (3, b"three"), (4, b"four"), (5, b"five")]


def test_a_commit_torn_at_any_byte_is_all_or_nothing_and_the_log_goes_on(tmp_path):
    path, before_last = three_commits(tmp_path)
    whole = path.read_bytes()
    for cut in range(before_last, len(whole)):
        for filler in (b"", bytes(len(whole) - cut)):
            path.write_bytes(whole[:cut] + filler)
            log, entries = opened(tmp_path)
            assert [position for position, _ in entries] == [1, 2, 3]
            log.append(4, [b"again"])
            log.close()
            assert opened(tmp_path, after=3)[1] == [(4, b"again")]


def test_damage_before_the_end_loses_only_its_commit(tmp_path):
    path, _ = three_commits(tmp_path)
    damaged = path.read_bytes().replace(b"three", b"thr3e")
    path.write_bytes(damaged)
    assert [position for position, _ in opened(tmp_path)[1]] == [1, 2, 4, 5]
    assert path.read_bytes() == damaged


def test_a_newer_format_is_refused(tmp_path):
    path, _ = three_commits(tmp_path)
    path.write_bytes(path.read_bytes().replace(b"log\x01", b"log\x02"))
    with pytest.raises(RefusedError, match=r"format 2.*upgrade"):
        opened(tmp_path)


def test_trimming_keeps_what_the_checkpoint_does_not_cover(tmp_path):
    log, _ = opened(tmp_path, segment_bytes=100)
    for position in range(1, 11):
        log.append(position, [bytes([position]) * 100])
    log.trim(7)
    log.close()
    assert len(list(tmp_path.iterdir())) == 3
    assert [position for position, _ in opened(tmp_path, after=7)[1]] == [8, 9, 10]


def test_a_failed_append_can_be_tried_again_and_a_finished_one_is_not_repeated(
    tmp_path, monkeypatch
):
    log, _ = opened(tmp_path)
    log.append(1, [b"one"])
    write = os.write

    def fill_up(file, data):
        write(file, data[:9])
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(os, "write", fill_up)
        log.append(2, [b"two"])
    log.append(2, [b"two"])
    log.append(2, [b"two"])
    log.close()
    assert opened(tmp_path)[1] == [(1, b"one"), (2, b"two")]
