import pytest

from wellhead.cloud.model.config import Config
from wellhead.cloud.model.errors import RefusedError
from wellhead.cloud.storage.folder import DataFolder


def test_a_new_folder_is_private_and_has_default_settings(tmp_path):
    folder = DataFolder(tmp_path / "new" / "data")
    with folder.hold():
        assert folder.config() == Config()
    for path in (folder.path, folder.token_file, folder.path / "devices.key"):
        assert path.stat().st_mode & 0o077 == 0


def test_one_holder_at_a_time(tmp_path):
    folder = DataFolder(tmp_path)
    assert not folder.is_held()
    with folder.hold():
        assert folder.is_held()
        with pytest.raises(RefusedError, match="another aggregator"), DataFolder(tmp_path).hold():
            pass
        assert folder.is_held()
    assert not folder.is_held()


def test_secrets_and_the_brokers_port_stay_the_same(tmp_path):
    def identity():
        folder = DataFolder(tmp_path)
        with folder.hold():
            return folder.admin_token(), folder.root_key(), folder.broker_port(Config())

    assert identity() == identity()


def test_a_lost_root_key_is_not_quietly_replaced(tmp_path):
    folder = DataFolder(tmp_path)
    folder.store.touch()
    with folder.hold(), pytest.raises(RefusedError, match=r"devices\.key is missing"):
        folder.root_key()


def test_a_file_in_place_of_the_folder_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(RefusedError, match="cannot use"), DataFolder(tmp_path / "file").hold():
        pass
